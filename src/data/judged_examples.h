// Examples that come with a judgement: a class, a preference, or a thumb up or down.
#pragma once

#include <optional>

#include "data/corpus.h"
#include "data/example_rules.h"
#include "text/templates/chat_template.h"

namespace riata {

struct JudgedExample {
  Example example;  // with no tokens if it is dropped
  bool is_empty = false;
  bool is_cut = false;
  bool is_tie = false;  // between a pair's two sides
  ChatParts lost;
};

// Tokenises as transformers' and TRL's trainers do. The arguments must outlive it.
struct JudgedExamples {
  const Tokenizer& tokenizer;
  const RecordLayout& layout;
  const ExampleRules& rules;
  std::function<ChatTemplate&()> chat_template;

  // Throws BadRecord.
  [[nodiscard]] JudgedExample make(const Record& record) const;
};

}  // namespace riata
