#include "data/summary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/log.h"

namespace riata {

std::string describe_losses(const Tally& tally, int64_t skipped) {
  std::vector<std::string> parts;
  const auto add = [&](int64_t count, std::string_view fate) {
    if (count > 0) parts.push_back(fmt::format("{} {}", log::count(count), fate));
  };
  add(tally.split, "split into several examples");
  add(tally.cut, "cut to fit");
  add(tally.emptied, "dropped, since cutting left no answer");
  add(tally.empty, "dropped as empty or without an answer");
  add(skipped, "skipped as bad");
  return fmt::format("{}", fmt::join(parts, "; "));
}

void warn_of_losses(const Tally& tally, std::string_view option, const ExampleRules& rules) {
  const auto warn = [&](int64_t count, const std::string& fate) {
    if (count == 0) return;
    log::loss("{} of the {} records of {} {}", log::count(count), log::count(tally.records), option,
              fate);
  };
  const std::string limits =
      fmt::format("--max-length {}{}", rules.max_length,
                  rules.max_target_length == rules.max_length
                      ? ""
                      : fmt::format(" or --max-target-length {}", rules.max_target_length));
  warn(tally.cut, "lost tokens to " + limits);
  warn(tally.emptied,
       "were dropped, since " + limits +
           (rules.task == Task::kReward ? " would cut their end" : " left no answer"));
  warn(tally.empty, "were dropped, since they are empty or have no answer");
  warn(tally.judged, "have a label, chosen or rejected column, which this task doesn't read");
  warn(tally.ties, "have the same tokens as chosen and as rejected, so there is nothing to prefer");
  for (size_t part = 0; part < tally.lost.size(); ++part) {
    const auto& [name, cause] = kChatPartNames.at(part);
    warn(tally.lost.at(part),
         fmt::format("have {} that the chat template leaves out{}", name, cause));
  }
  warn(tally.unclosed,
       "end with an answer that no special token closes, so the model won't learn to stop there; "
       "if the chat template writes such a token, name it with --eos-token");
}

void log_split(Split split, const SplitSummary& summary, Task task) {
  // The number of examples of each length or less.
  std::vector<int64_t> up_to;
  up_to.reserve(summary.examples_by_length.size());
  int64_t examples = 0;
  for (const int64_t count : summary.examples_by_length) up_to.push_back(examples += count);
  if (examples == 0) return;
  const auto percentile = [&](int64_t percent) {
    const int64_t place = std::max<int64_t>((examples * percent + 99) / 100, 1);
    return log::count(std::ranges::lower_bound(up_to, place) - up_to.begin());
  };
  log::info("{}: {} examples, {} tokens{}; lengths: min {}, p50 {}, p90 {}, p99 {}, max {}",
            split_name(split), log::count(examples), log::count(summary.tokens()),
            has_targets(task) ? fmt::format(" ({} labelled)", log::count(summary.targets)) : "",
            percentile(0), percentile(50), percentile(90), percentile(99), percentile(100));
}

void log_classes_and_sources(const DatasetInfo& info) {
  if (info.task == Task::kClassify) {
    std::vector<std::string> names;
    names.reserve(info.classes.names.size());
    for (const std::string& name : info.classes.names)
      names.push_back(to_json(Datum::string(name)));
    log::info("{} with {} output(s){}", problem_name(info.classes.problem), names.size(),
              info.classes.problem == Problem::kRegression ? "" : ": " + abridge(names, 10));
  }
  for (const auto& [name, examples, held_out, drawn] : info.sources) {
    log::info("source {}: {} examples, of which an epoch draws {}, and {} held out", name,
              log::count(examples), log::count(drawn), log::count(held_out));
  }
}

void log_first_example(const Dataset& dataset, const Tokenizer& tokenizer) {
  constexpr size_t kHead = 80;
  constexpr size_t kTail = 20;
  constexpr size_t kMostRuns = 8;
  Example example;
  dataset.read(Split::kTrain, 0, example);
  const auto show = [&](std::span<const int32_t> ids) {
    // As a JSON string, so that the data's control characters never reach a terminal.
    const std::string quoted = to_json(Datum::string(tokenizer.decode(ids, SpecialTokens::kWith)));
    return quoted.substr(1, quoted.size() - 2);
  };
  std::string text;
  const auto& flags = example.is_target;
  auto begin = flags.begin();
  for (size_t runs = 0; begin != flags.end() && runs < kMostRuns; ++runs) {
    const auto end = std::find_if(begin, flags.end(), [&](uint8_t flag) { return flag != *begin; });
    const auto ids = std::span(example.tokens).subspan(begin - flags.begin(), end - begin);
    const std::string run = ids.size() <= kHead + kTail
                                ? show(ids)
                                : show(ids.first(kHead)) + " ... " + show(ids.last(kTail));
    if (*begin == kSecondFlag && has_pairs(dataset.info().task)) text += "\n  ";
    text += (*begin & kTargetFlag) == 0 ? run : "[[" + run + "]]";
    begin = end;
  }
  log::info("first example, with its labelled part in [[ ]]:\n  {}{}", text,
            begin != flags.end() ? " ..." : "");
  if (!example.label.empty()) log::info("  with the label {}", example.label);
}

}  // namespace riata
