#include "options/provenance.h"

#include <fmt/ranges.h>

#include <vector>

#include "base/error.h"

namespace riata {

Comparison compare(const std::optional<Output>& output, const Settings& wanted) {
  if (!output) return {};
  const std::string changes = output->made_from ? describe_changes(*output->made_from, wanted) : "";
  if (output->made_from && changes.empty()) {
    return {output->is_whole ? Verdict::kUpToDate : Verdict::kToBeMade};
  }
  return {output->claim.empty() ? Verdict::kToBeMade : Verdict::kSomeoneElses, changes};
}

Comparison judge(const std::optional<Output>& output, const Settings& wanted, bool overwrite) {
  Comparison found = compare(output, wanted);
  if (!output || found.verdict != Verdict::kSomeoneElses) return found;
  if (overwrite && !output->is_in_use) return {Verdict::kToBeMade, found.changes};
  throw InputError("{}{}{}. {}{}", output->claim, found.changes.empty() ? "" : ": ", found.changes,
                   output->way_out, output->is_in_use ? "" : ", or replace it with --overwrite");
}

std::string describe_changes(const Settings& before, const Settings& now) {
  std::vector<std::string> changes;
  for (const auto& [name, value] : now) {
    const auto found = before.find(name);
    const std::string old = found != before.end() ? found->second : default_setting(name);
    if (old != value) changes.push_back(fmt::format("{} was {} and is now {}", name, old, value));
  }
  return fmt::format("{}", fmt::join(changes, "; "));
}

}  // namespace riata
