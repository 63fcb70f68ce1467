#include "base/process.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <sstream>

#include "base/clock.h"

namespace riata {
namespace {

constexpr int kPollMilliseconds = 100;

// Returns whether the end came in time.
bool read_until_closed(int descriptor, double seconds, const std::stop_token& stop,
                       std::string& output) {
  for (const auto start = Clock::now(); seconds_since(start) < seconds && !stop.stop_requested();) {
    pollfd readable{descriptor, POLLIN, 0};
    if (poll(&readable, 1, kPollMilliseconds) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(descriptor, bytes.data(), bytes.size());
    if (count <= 0) return true;
    output.append(bytes.data(), static_cast<size_t>(count));
  }
  return false;
}

// Unlike fork, posix_spawn is safe in a process whose memory is registered with a network card or
// a GPU.
std::optional<pid_t> spawn(Words words, Command::Errors errors, int output) {
  std::vector<char*> list;
  list.reserve(words.size() + 1);
  for (std::string& word : words) list.push_back(word.data());
  list.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  if (posix_spawn_file_actions_init(&actions) != 0) return std::nullopt;
  int failure = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  if (errors == Command::Errors::kInOutput)
    failure |= posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  if (errors == Command::Errors::kDropped)
    failure |= posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  if (failure == 0)
    failure = posix_spawnp(&child, list[0], &actions, nullptr, list.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return failure == 0 ? std::optional(child) : std::nullopt;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + "'";
}

}  // namespace

Command::Result Command::run(const std::stop_token& stop) const {
  Result result;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return result;
  const std::optional<pid_t> child = spawn(words, errors, ends[1]);
  close(ends[1]);
  if (child) {
    if (!read_until_closed(ends[0], most_seconds.value_or(INFINITY), stop, result.output))
      kill(*child, SIGKILL);
    int status = 0;
    if (waitpid(*child, &status, 0) == *child)
      result.code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  close(ends[0]);
  return result;
}

std::string quoted_for_shell(const Words& words) {
  Words quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_word);
  return fmt::to_string(fmt::join(quoted, " "));
}

Words split_at(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

}  // namespace riata
