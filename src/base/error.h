#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace riata {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitRunAgain = 75;

// A failure that the user didn't cause. Its message names the cause and, where known, the fix.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// Something that the user gave is wrong: an option, a file or a model.
class InputError : public Error {
 public:
  using Error::Error;
};

// Keeps its kind when it passes between ranks, so that the step can add the estimate's advice.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

inline int exit_code(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitFailure;
}

}  // namespace riata
