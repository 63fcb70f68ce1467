#include "report/run_files.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "options/run_record.h"
#include "report/score_files.h"
#include "store/export_record.h"

namespace riata {
namespace {

constexpr size_t kSamples = 10;
constexpr double kLargestNumber = 1e15;  // keeps sums finite, and steps exact
constexpr double kGib = 1 << 30;

// Calls `use` with each line's object for as long as it returns true.
void read_lines(const fs::path& path, const std::function<bool(const Json&)>& use) {
  if (!fs::exists(path)) return;
  std::ifstream file(path);
  if (!file) throw InputError("cannot read {}; check its permissions", path.string());
  int64_t number = 0;
  bool has_warned = false;
  for (std::string line; std::getline(file, line);) {
    ++number;
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (record.is_object()) {
      if (!use(record)) return;
      continue;
    }
    // A last line without its end is still being written.
    if (file.eof() || line.find_first_not_of(" \t\r") == std::string::npos) continue;
    if (!std::exchange(has_warned, true)) {
      log::warning("{}, line {}: this is not a JSON object; passing over all such lines",
                   path.string(), number);
    }
  }
}

// NaN if there is none.
double number_of(const Json& record, const char* key) {
  const auto found = record.find(key);
  if (found == record.end() || !found->is_number()) return NAN;
  return std::abs(found->get<double>()) < kLargestNumber ? found->get<double>() : NAN;
}

std::string text_of(const Json& record, const char* key) {
  const auto found = record.find(key);
  return found != record.end() && found->is_string() ? found->get<std::string>() : "";
}

History read_history(const fs::path& path) {
  History history;
  read_lines(path, [&](const Json& line) {
    const double step = number_of(line, "step");
    if (std::isnan(step)) return true;
    const auto add = [&](Series& series, double value) {
      if (std::abs(value) < kLargestNumber) series.push_back({step, value});
    };
    add(history.loss, number_of(line, "loss"));
    add(history.eval_loss, number_of(line, "eval_loss"));
    for (const auto& [key, value] : line.items()) {
      constexpr std::array kFigures{"accuracy", "margin",       "eval_accuracy", "eval_margin",
                                    "eval_f1",  "eval_pearson", "eval_spearman"};
      const bool is_of_source =
          key.starts_with("eval_") && key.ends_with("_loss") && key != "eval_loss";
      if (value.is_number() && (is_of_source || std::ranges::count(kFigures, key) > 0))
        add(history.figures[key], value);
    }
    add(history.learning_rate, number_of(line, "learning_rate"));
    add(history.grad_norm, number_of(line, "grad_norm"));
    add(history.memory_gib, number_of(line, "peak_memory_bytes") / kGib);
    for (size_t layer = 0; const Json& value : line.value("expert_imbalance", Json())) {
      history.imbalance.resize(std::max(history.imbalance.size(), ++layer));
      if (value.is_number()) add(history.imbalance[layer - 1], value);
    }
    const double tokens = number_of(line, "tokens");
    const double seconds = number_of(line, "seconds");
    if (tokens >= 0 && seconds > 0) {
      add(history.tokens_a_second, tokens / seconds);
      history.tokens += tokens;
      history.seconds += seconds;
    }
    history.last_step = static_cast<int64_t>(step);
    history.skipped_steps += line.contains("skipped") ? 1 : 0;
    return true;
  });
  return history;
}

std::optional<Evaluation> read_evaluation(const ScoreFiles& files) {
  const fs::path path = files.scores();
  if (!fs::exists(path)) return std::nullopt;
  Json scores;
  try {
    scores = read_json(path);
  } catch (const InputError& error) {
    log::warning("{}; the report leaves it out", error.what());
    return std::nullopt;
  }
  Evaluation evaluation{.model = text_of(scores, scores.contains("weights") ? "weights" : "model"),
                        .test_set = text_of(scores, "test_set_name")};
  if (scores.is_object()) evaluation.scores = listed_figures(scores);
  if (const double examples = number_of(scores, "examples"); !std::isnan(examples))
    evaluation.scores.emplace(evaluation.scores.begin(), "examples", examples);
  read_lines(files.predictions(), [&](const Json& line) {
    // A classifier's may be a number or a list.
    const auto shown = [&](const char* key) {
      const auto found = line.find(key);
      const bool is_flat =
          found != line.end() && std::ranges::none_of(*found, &Json::is_structured);
      return is_flat && !found->is_string() ? dump_json(*found, -1) : text_of(line, key);
    };
    evaluation.samples.push_back({shown("prompt"), shown("prediction"), shown("reference")});
    return evaluation.samples.size() < kSamples;
  });
  return evaluation;
}

// Those of the same model on other test sets, and of the untuned one on the same.
void add_other_scores(RunFiles& run, const fs::path& run_dir) {
  const Scored latest = ScoreFiles{run_dir}.read().value_or(Scored());
  for (const ScoreFiles& files : list_score_files(run_dir)) {
    const std::optional<Evaluation> evaluation =
        files.name.empty() ? std::nullopt : read_evaluation(files);
    const Scored scored = files.read().value_or(Scored());
    if (evaluation && files.name == kUntunedName) {
      if (scored.has_test_set_of(latest)) run.evaluation_before = evaluation;
    } else if (evaluation && scored.setting(kModelSetting) == latest.setting(kModelSetting)) {
      run.other_test_sets.push_back(*evaluation);
    }
  }
}

void add_records(RunFiles& run, const fs::path& run_dir, const fs::path& model) {
  const auto add = [&](const std::vector<std::string>& losses) {
    for (const std::string& loss : losses) {
      if (std::ranges::count(run.losses, loss) == 0) run.losses.push_back(loss);
    }
  };
  if (const auto record = RunRecord::read(run_dir)) {
    run.made_from = record->settings;
    run.made_from.insert(record->dataset_settings.begin(), record->dataset_settings.end());
    std::erase_if(run.made_from, [](const auto& setting) { return setting.second == kUnset; });
    add(record->losses);
  }
  if (const auto record = ExportRecord::read(model)) {
    add(record->losses);
    if (!record->run.empty()) run.exported_step = record->step;
  }
  if (const auto scored = ScoreFiles{run_dir}.read()) add(scored->losses);
}

}  // namespace

RunFiles::RunFiles(const fs::path& run_dir, const fs::path& model)
    : history(read_history(run_dir / kMetricsName)),
      launches(read_launches(run_dir)),
      evaluation(read_evaluation({run_dir})) {
  if (!fs::exists(run_dir / kMetricsName) && !evaluation) {
    throw InputError(
        "{} holds no {} or eval.json, so there is nothing to report yet; name the run with its "
        "recipe or --run-dir",
        run_dir.string(), kMetricsName);
  }
  add_other_scores(*this, run_dir);
  add_records(*this, run_dir, model);
  if (fs::exists(run_dir / "recipe.toml")) recipe = read_file(run_dir / "recipe.toml");
}

}  // namespace riata
