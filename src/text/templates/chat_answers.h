// Finds the assistant's turns in a chat's text.
#pragma once

#include <functional>

#include "text/templates/chat.h"
#include "text/templates/jinja.h"

namespace riata {

using RenderMessages = std::function<jinja::Output(const Datum&, bool add_generation_prompt)>;

// What a template writes round an answer.
struct TurnFrame {
  std::string header;   // that prompts one, such as "<|im_start|>assistant\n<think>\n"
  std::string stem;     // the start of that which a turn without reasoning has too
  std::string closing;  // after the text of the last, to the chat's end
};

// From a short chat of its own. Throws InputError if the template takes none.
TurnFrame find_turn_frame(const RenderMessages& render);

// A template that marks the answers itself is taken at its word, but for turns that aren't to be
// learnt. Both throw BadRecord if they can't tell.
std::vector<ChatAnswer> marked_answers(const Chat& chat, const jinja::Output& output);
std::vector<ChatAnswer> find_answers(const Chat& chat, const jinja::Output& output,
                                     const TurnFrame& frame, const RenderMessages& render);

}  // namespace riata
