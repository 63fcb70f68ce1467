#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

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

std::string bytes(double count);       // "1.5 GiB"
std::string duration(double seconds);  // "1:02:03"
std::string count(int64_t value);      // "1,234,567"

}  // namespace riata::log
