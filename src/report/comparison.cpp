#include "report/comparison.h"

#include <algorithm>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "options/run_record.h"
#include "report/chart.h"
#include "report/page.h"
#include "report/score_files.h"

namespace riata {
namespace {

struct Runs {
  std::vector<std::string> names;  // from the folder that holds them all
  std::vector<RunFiles> files;
  std::vector<std::string> not_begun;
};

fs::path common_folder(const std::vector<fs::path>& runs) {
  fs::path common = resolved(runs.front()).parent_path();
  for (const fs::path& run : runs) {
    while (common.has_relative_path() && !lies_within(run, common)) common = common.parent_path();
  }
  return common;
}

// A column for each key that `cells_of` gives for any run, or only for those that differ.
template <typename Cells>
Markup table(const Runs& runs, bool only_differences, const Cells& cells_of) {
  std::vector<std::string> keys;
  std::vector<Settings> rows;
  for (const RunFiles& run : runs.files) {
    Settings& row = rows.emplace_back();
    for (const auto& [key, value] : cells_of(run)) {
      row[key] = value;
      if (std::ranges::count(keys, key) == 0) keys.push_back(key);
    }
  }
  std::erase_if(keys, [&](const std::string& key) {
    return only_differences &&
           std::ranges::all_of(rows, [&](Settings& row) { return row[key] == rows[0][key]; });
  });
  if (keys.empty()) return {};
  Markup html;
  html.add("<tr><th>Run");
  for (const std::string& key : keys) html.add("<th>{}", key);
  for (size_t i = 0; i < rows.size(); ++i) {
    html.add(R"(<tr><td><span class="key" style="background:{}"></span>{})", colour_of_line(i),
             runs.names[i]);
    for (const std::string& key : keys) html.add("<td>{}", rows[i][key]);
  }
  return Markup().add(R"(<div style="overflow-x:auto"><table>{}</table></div>)", html);
}

std::vector<std::pair<std::string, std::string>> results_of(const RunFiles& run) {
  const History& history = run.history;
  const auto total = run.made_from.find(kStepsSetting);
  std::vector<std::pair<std::string, std::string>> cells{
      {"steps", fmt::format("{}{}", history.last_step,
                            total == run.made_from.end() ? "" : " of " + total->second)}};
  if (!history.loss.empty())
    cells.emplace_back("last loss", fmt::format("{:.4f}", history.loss.back().value));
  if (!history.eval_loss.empty())
    cells.emplace_back("last held-out", fmt::format("{:.4f}", history.eval_loss.back().value));
  for (const auto& [name, value] : run.evaluation.value_or(Evaluation()).scores)
    cells.emplace_back(name, fmt::format("{:.{}f}", value, decimals_of(name)));
  return cells;
}

Markup charts(const Runs& runs) {
  double last_step = 0;
  std::set<std::string> figures;
  for (const RunFiles& run : runs.files) {
    last_step = std::max(last_step, static_cast<double>(run.history.last_step));
    for (const auto& [key, series] : run.history.figures) figures.insert(key);
  }
  Markup all;
  const auto overlay = [&](std::string_view title, bool from_zero, const auto& series_of) {
    std::vector<Series> lines;
    lines.reserve(runs.files.size());
    for (const RunFiles& run : runs.files) lines.push_back(std::invoke(series_of, run.history));
    const Chart chart{.title = title, .lines = lines, .from_zero = from_zero, .names = runs.names};
    all.add("{}", draw(chart, last_step, {}));
  };
  overlay("Loss", false, &History::loss);
  overlay("Held-out loss", false, &History::eval_loss);
  for (const std::string& key : figures) {
    overlay(key, false, [&](const History& history) {
      return history.figures.contains(key) ? history.figures.at(key) : Series();
    });
  }
  overlay("Learning rate", true, &History::learning_rate);
  overlay("Gradient norm, before clipping", true, &History::grad_norm);
  return all.empty() ? all : Markup().add(R"(<div class="charts">{}</div>)", all);
}

}  // namespace

void write_comparison(const std::vector<fs::path>& folders, const fs::path& path) {
  const fs::path common = common_folder(folders);
  Runs runs;
  std::set<std::string> test_sets;
  for (const fs::path& folder : folders) {
    const std::string name = resolved(folder).lexically_relative(common);
    if (!fs::exists(folder / kMetricsName) && !fs::exists(ScoreFiles{folder}.scores())) {
      runs.not_begun.push_back(name);
      continue;
    }
    runs.names.push_back(name);
    runs.files.emplace_back(folder, folder / "model");
    if (const auto scored = ScoreFiles{folder}.read()) test_sets.insert(scored->test_set);
  }
  if (runs.files.empty()) throw InputError("none of these runs has begun; riata-status says why");

  Markup note;
  if (!runs.not_begun.empty()) note.add("Not begun: {}. ", abridge(runs.not_begun));
  if (test_sets.size() > 1) note.add("The scores are of different test sets. ");
  Markup page =
      begin_page(fmt::format("{} runs in {}", folders.size(), common.filename().string()), note);
  add_section(page, "Results", table(runs, false, results_of));
  add_section(page, "Training", charts(runs));
  add_section(page, "What differs",
              table(runs, true, [](const RunFiles& run) { return run.made_from; }));
  write_file_atomically(path, page.html());
  log::info("wrote {}", path.string());
}

}  // namespace riata
