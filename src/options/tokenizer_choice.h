#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace riata {

// A tokenizer, and what the options change in it.
struct TokenizerChoice {
  fs::path folder;
  std::optional<fs::path> chat_template;  // a file, or the folder of a model that has one
  std::optional<std::string> eos_token;
  std::vector<std::string> add_tokens;

  [[nodiscard]] bool has_changes() const {
    return chat_template || eos_token || !add_tokens.empty();
  }
};

}  // namespace riata
