// Other programs, run without a shell.
#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace riata {

using Words = std::vector<std::string>;

struct Command {
  enum class Errors : uint8_t { kShown, kInOutput, kDropped };
  struct Result {
    int code = 127;  // as a shell has it for a program that isn't there
    std::string output;
  };

  Words words;  // the first is looked up on PATH
  Errors errors = Errors::kShown;
  std::optional<double> most_seconds;

  // A program that runs out of time, or is asked to stop, is killed.
  [[nodiscard]] Result run(const std::stop_token& stop = {}) const;
};

// As a user would type them.
std::string quoted_for_shell(const Words& words);
Words split_at(const std::string& text, char separator);

}  // namespace riata
