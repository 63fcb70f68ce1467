#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace riata::log {

// Every rank but the first is silenced, so callers needn't check their rank.
void silence();
void write_info(std::string_view line);
void write_warning(std::string_view line);
// Printed on any rank.
void write_error(std::string_view line);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write_info(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write_warning(fmt::format(format, std::forward<Args>(args)...));
}

// A warning that part of the input went unused. Each step keeps these in the record of its output,
// from which the report and the end of the job's log repeat them. For the main thread only.
void write_loss(std::string line);
const std::vector<std::string>& losses();

template <typename... Args>
void loss(fmt::format_string<Args...> format, Args&&... args) {
  write_loss(fmt::format(format, std::forward<Args>(args)...));
}

std::string bytes(double count);       // "1.5 GiB"
std::string duration(double seconds);  // "1:02:03"
std::string count(int64_t value);      // "1,234,567"
std::string bytes(std::integral auto count) { return bytes(static_cast<double>(count)); }

}  // namespace riata::log

namespace riata {

// "a, b, c and 25 more", for messages that name files or tensors.
std::string abridge(const std::vector<std::string>& names, size_t most = 32);

}  // namespace riata
