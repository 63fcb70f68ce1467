#include "cluster/job_end.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "base/places.h"

namespace riata {
namespace {

constexpr int kPollMilliseconds = 100;
constexpr int kMostPolls = 600;

// Slurm reports a job without a limit as ending in a year.
constexpr double kUnlimitedSeconds = 300.0 * 24 * 3600;

std::string read_until_closed(int descriptor, const std::stop_token& stop) {
  std::string output;
  for (int polls = 0; polls < kMostPolls && !stop.stop_requested(); ++polls) {
    pollfd readable{descriptor, POLLIN, 0};
    if (poll(&readable, 1, kPollMilliseconds) <= 0) continue;
    std::array<char, 256> bytes{};
    const ssize_t count = read(descriptor, bytes.data(), bytes.size());
    if (count <= 0) return output;
    output.append(bytes.data(), static_cast<size_t>(count));
  }
  return "";
}

// What a command prints; nothing if it can't be run or takes over a minute. Unlike fork,
// posix_spawn is safe in a process whose memory is registered with a network card or a GPU.
std::string output_of(std::vector<std::string> command, const std::stop_token& stop) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  pid_t child = 0;
  bool started = false;
  if (posix_spawn_file_actions_init(&actions) == 0) {
    started =
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0) == 0 &&
        posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
  }
  close(ends[1]);
  std::string output;
  if (started) {
    output = read_until_closed(ends[0], stop);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
  close(ends[0]);
  return output;
}

std::optional<int64_t> parse_time(std::string_view text) {
  if (text.starts_with("NONE")) return 0;
  int64_t seconds = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  const bool whole = rest == text.data() + text.size() || *rest == '\n';
  return error == std::errc() && whole ? std::optional(seconds) : std::nullopt;
}

}  // namespace

JobEnd::JobEnd() {
  // Slurm has set this since 23.02, but can't update it.
  end_ = parse_time(environment_variable("SLURM_JOB_END_TIME").value_or("")).value_or(0);
  if (const auto job = environment_variable("SLURM_JOB_ID")) {
    asker_ = std::jthread([this, job](const std::stop_token& stop) { ask_slurm(*job, stop); });
  }
}

void JobEnd::ask_slurm(const std::string& job, const std::stop_token& stop) {
  bool should_warn = end_ == 0;
  do {
    const auto end = parse_time(
        output_of({"env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", "-j", job, "-o", "%e"}, stop));
    if (end) {
      end_ = *end;
    } else if (should_warn && !stop.stop_requested()) {
      log::warning(
          "squeue didn't say when job {} ends, so the run may not save before its time limit; "
          "submit with --signal=B:USR1@300 to be safe",
          job);
    }
    should_warn = false;
  } while (sleep_unless_stopped(stop, std::clamp(seconds_left().value_or(3000) / 10, 10., 300.)));
}

std::optional<double> JobEnd::seconds_left() const {
  const double left = static_cast<double>(end_) - unix_time();
  return end_ == 0 || left > kUnlimitedSeconds ? std::nullopt : std::optional(left);
}

}  // namespace riata
