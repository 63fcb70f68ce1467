#include "base/log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <span>

namespace riata::log {
namespace {

std::atomic<bool> silent = false;
std::vector<std::string> all_losses;

// One write a line keeps lines whole. A log that can't be written must not end a run.
void write_line(std::FILE* stream, std::string_view prefix, std::string_view line) {
  static_cast<void>(std::fputs(fmt::format("{}{}\n", prefix, line).c_str(), stream));
  static_cast<void>(std::fflush(stream));
}

}  // namespace

void silence() { silent = true; }

void write_info(std::string_view line) {
  if (!silent) write_line(stdout, "", line);
}

void write_warning(std::string_view line) {
  if (!silent) write_line(stderr, "riata: warning: ", line);
}

void write_error(std::string_view line) { write_line(stderr, "riata: error: ", line); }

void write_loss(std::string line) {
  if (std::ranges::count(all_losses, line) > 0) return;
  write_warning(line);
  all_losses.push_back(std::move(line));
}

const std::vector<std::string>& losses() { return all_losses; }

std::string bytes(double count) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; count >= 1024 && unit + 1 < kUnits.size(); ++unit) count /= 1024;
  return fmt::format("{:.{}f} {}", count, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string count(int64_t value) { return fmt::format("{}", fmt::group_digits(value)); }

}  // namespace riata::log

std::string riata::abridge(const std::vector<std::string>& names, size_t most) {
  if (names.size() <= most) return fmt::format("{}", fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(std::span(names).first(most), ", "),
                     names.size() - most);
}
