#include "queue/scheduler.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace riata {

std::optional<Queue> read_queue() {
  // Users set these variables to see only some of their jobs.
  Words words{"env"};
  for (const char* filter : {"STATES", "PARTITION", "ACCOUNT", "QOS", "NAMES", "LICENSES"})
    words.insert(words.end(), {"-u", fmt::format("SQUEUE_{}", filter)});
  words.insert(words.end(), {"squeue", "--noheader", "--all", fmt::format("--user={}", getuid()),
                             "--format=%i|%T|%r|%P|%L|%j"});
  const auto [code, output] = Command{words, Command::Errors::kDropped, 60}.run();
  if (code != 0) return std::nullopt;
  Queue queue;
  for (const std::string& line : split_at(output, '\n')) {
    if (const Words cells = split_at(line, '|'); cells.size() >= 6)
      queue[cells[0]] = {cells[1], cells[2], cells[3], cells[4], cells[5]};
  }
  return queue;
}

Queue require_queue() {
  std::optional<Queue> queue = read_queue();
  if (!queue) throw Error("squeue doesn't answer; run this on a login node, or try again later");
  return *std::move(queue);
}

void cancel_jobs(Words ids, const Words& flags) {
  if (ids.empty()) return;
  std::ranges::sort(ids, std::greater(), [](const auto& id) { return std::pair(id.size(), id); });
  ids.insert(ids.begin(), flags.begin(), flags.end());
  ids.insert(ids.begin(), {"scancel", "--quiet"});
  static_cast<void>(Command{ids}.run());
}

}  // namespace riata
