// A model's own chat template: the text of transformers' apply_chat_template, and who says what.
#pragma once

#include <map>
#include <optional>

#include "text/templates/chat_answers.h"
#include "text/tokenizer.h"

namespace riata {

class ChatTemplate {
 public:
  // Throws InputError if the files have none.
  ChatTemplate(const TokenizerFiles& files, const Tokenizer& tokenizer);

  // Throws BadRecord if the template rejects the chat in each of its forms.
  [[nodiscard]] RenderedChat render(const Chat& chat, bool finds_answers);
  // The chat with the header that asks for the next answer.
  [[nodiscard]] std::string prompt(const Chat& chat) const;
  // What it writes after the text of a chat's last answer.
  [[nodiscard]] const std::string& closing(const Chat& chat) { return frame_for(chat).closing; }

 private:
  // A chat in one of its forms.
  struct Attempt {
    Chat chat;
    jinja::Output output;
    ChatParts lost;
  };

  [[nodiscard]] const jinja::Template& template_for(const Chat& chat) const;
  [[nodiscard]] jinja::Output run(const Chat& chat, bool add_generation_prompt) const;
  [[nodiscard]] Attempt run_as_suits(const Chat& chat, bool add_generation_prompt) const;
  const TurnFrame& frame_for(const Chat& chat);

  jinja::Template default_;
  std::optional<jinja::Template> with_tools_;
  Datum tokens_;  // bos_token and the like
  std::map<std::pair<bool, std::string>, TurnFrame>
      frames_;  // by the tools' presence and the variables
};

}  // namespace riata
