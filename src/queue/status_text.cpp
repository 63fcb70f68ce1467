// What riata-status prints.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "queue/status.h"

namespace riata {
namespace {

constexpr int kVersion = 1;

std::string why_it_waits(const std::string& reason) {
  static const std::map<std::string, std::string> kReasons{
      {"Priority", "other jobs are ahead of it"},
      {"Resources", "its nodes aren't free yet"},
      {"Dependency", "an earlier job comes first"},
      {"DependencyNeverSatisfied", "the job before it has failed"},
      {"JobHeldUser", "it is held; scontrol release frees it"},
      {"BeginTime", "it was requeued, or has a start time"},
      {"QOSMaxJobsPerUserLimit", "you have as many running jobs as the site allows"},
      {"AssocMaxJobsLimit", "you have as many running jobs as the site allows"},
      {"None", "the scheduler hasn't looked at it yet"}};
  const auto known = kReasons.find(reason);
  return known == kReasons.end() ? reason : fmt::format("{} ({})", known->second, reason);
}

// What a log holds must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 127; }, ' ');
  return text;
}

Words cells_of(const RunStatus& run) {
  const auto shown = [](const auto& value, const auto& format) {
    return value ? format(*value) : std::string("-");
  };
  const auto loss = [](double value) { return fmt::format("{:.4f}", value); };
  return {
      printable(run.folder.string()),
      run.state,
      run.total_steps ? fmt::format("{}/{}", run.step, *run.total_steps) : std::to_string(run.step),
      shown(run.loss, loss),
      shown(run.eval_loss, loss),
      shown(run.tokens_a_second, [](double rate) { return log::count(std::llround(rate)); }),
      shown(run.seconds_left, log::duration),
      shown(run.service_units, [](double units) { return fmt::format("{:.2f}", units); }),
      shown(run.checkpoint, [](int64_t step) { return std::to_string(step); })};
}

std::string details_of(const RunStatus& run) {
  std::string text;
  const auto add = [&](const std::string& line) { text += "  " + printable(line) + "\n"; };
  for (const auto& [id, facts, queued] : run.jobs) {
    add(fmt::format("job {}{}: {}", id, facts.part.empty() ? "" : ", " + facts.part,
                    queued.waits() ? "waits, since " + why_it_waits(queued.reason)
                                   : fmt::format("runs, for at most {} more", queued.time_left)));
  }
  if (!run.cause.empty()) add(run.cause);
  if (!run.log.empty() && run.state != "finished") add("log: " + run.log.string());
  for (const std::string& warning : run.warnings) add("warning: " + warning);
  return text;
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

std::string as_text(const std::vector<RunStatus>& runs) {
  std::vector<Words> rows{
      {"RUN", "STATE", "STEP", "LOSS", "HELD-OUT", "TOKENS/S", "LEFT", "SU", "CHECKPOINT"}};
  for (const RunStatus& run : runs) rows.push_back(cells_of(run));
  std::vector<size_t> widths(rows[0].size());
  for (const Words& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size() + 2);
  }
  std::string text;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (size_t i = 0; i < widths.size(); ++i)
      text += fmt::format("{:{}}", rows[row][i], widths[i]);
    text += "\n" + (row > 0 ? details_of(runs[row - 1]) : "");
  }
  return text;
}

std::string as_json(const std::vector<RunStatus>& runs) {
  Json all = Json::array();
  for (const RunStatus& run : runs) {
    Json jobs = Json::array();
    for (const auto& [id, facts, queued] : run.jobs) {
      jobs.push_back({{"id", id},
                      {"part", facts.part},
                      {"state", queued.state},
                      {"reason", queued.reason},
                      {"time_left", queued.time_left}});
    }
    all.push_back({{"run", fs::absolute(run.folder).lexically_normal().string()},
                   {"state", run.state},
                   {"cause", run.cause},
                   {"log", run.log.string()},
                   {"jobs", jobs},
                   {"step", run.step},
                   {"total_steps", or_null(run.total_steps)},
                   {"loss", or_null(run.loss)},
                   {"eval_loss", or_null(run.eval_loss)},
                   {"tokens_per_second", or_null(run.tokens_a_second)},
                   {"seconds_left", or_null(run.seconds_left)},
                   {"service_units", or_null(run.service_units)},
                   {"checkpoint", or_null(run.checkpoint)},
                   {"warnings", run.warnings}});
  }
  return dump_json({{"version", kVersion}, {"runs", all}}) + "\n";
}

}  // namespace riata
