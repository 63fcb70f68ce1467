// A model's own chat template: the text of transformers' apply_chat_template, and who says what.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "text/templates/jinja.h"
#include "text/tokenizer.h"

namespace riata {

struct ChatAnswer {
  Range bytes;    // the assistant's turn, without the header that prompts it
  Datum content;  // the message's own text, where known
};

struct RenderedChat {
  std::string text;
  std::vector<ChatAnswer> answers;
};

bool has_chat_template(const fs::path& folder);

class ChatTemplate {
 public:
  // From chat_template.jinja, or else tokenizer_config.json. Throws InputError if there is none.
  ChatTemplate(const fs::path& folder, const Tokenizer& tokenizer);

  // `messages` is a list of objects with a role and a content; `tools` is a list, or anything else
  // for none. Throws BadRecord if the template rejects them.
  [[nodiscard]] RenderedChat render(const Datum& messages, const Datum& tools) const;
  // The chat with the header that asks for the next answer.
  [[nodiscard]] std::string prompt(const Datum& messages) const;

 private:
  [[nodiscard]] jinja::Output run(const Datum& messages, const Datum& tools,
                                  bool add_generation_prompt) const;
  [[nodiscard]] std::string find_answer_header() const;

  jinja::Template template_;
  std::vector<std::string> token_names_;
  std::vector<Datum> token_texts_;
  std::string answer_header_;
};

}  // namespace riata
