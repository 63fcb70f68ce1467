// A chat, and what a template makes of it.
#pragma once

#include <array>
#include <bitset>
#include <string>
#include <vector>

#include "text/templates/field_template.h"

namespace riata {

struct Chat {
  Datum messages;  // objects with a role
  Datum tools;     // these two are lists, or anything else for none
  Datum documents;
  Datum variables;          // further ones for the template, in an object
  size_t first_answer = 0;  // the messages before it are a prompt, whoever says them

  [[nodiscard]] bool is_answer(size_t index) const;
};

// What of a chat may fail to reach its text.
enum class ChatPart : uint8_t { kText, kReasoning, kToolCalls, kTools, kMedia, kVariables };
// For messages: each one's name, and the usual cause.
inline constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kChatPartNames{
    {{"a message's text", "; it may not know that role, or take a content only as a list of parts"},
     {"reasoning",
      "; most keep only the last turn's, and only under their own key, such as reasoning_content "
      "or thinking"},
     {"a tool call", ""},
     {"a tool's or a document's description", ""},
     {"a picture or another part that isn't text", ""},
     {"a key of chat_template_kwargs", ""}}};
using ChatParts = std::bitset<kChatPartNames.size()>;

struct ChatAnswer {
  Range bytes;          // the assistant's turn, without the header that prompts it
  std::string content;  // the message's own text, where known
};

struct RenderedChat {
  std::string text;
  std::vector<ChatAnswer> answers;
  bool is_marked = false;  // by the template itself, with {% generation %}
  ChatParts lost;
};

// A content is a string or a list of parts.
std::string text_of(const Datum& content);

// With the member replaced, or added at the end.
Datum with_member(const Datum& object, std::string_view key, Datum value);

// Templates differ in the forms that they take. Each of these returns the messages in another, or
// the very same if they have that one.
Datum with_plain_contents(const Datum& messages);
Datum with_contents_in_parts(const Datum& messages);
Datum with_arguments_as_objects(const Datum& messages);
Datum with_arguments_as_text(const Datum& messages);

// The parts of the chat, but for its variables, that aren't to be found in `text`.
ChatParts parts_missing_from(std::string_view text, const Chat& chat);

}  // namespace riata
