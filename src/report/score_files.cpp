#include "report/score_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "options/run_record.h"

namespace riata {
namespace {

constexpr int kScoresVersion = 1;

std::string checksum_of(Json scores, const std::optional<std::string>& lines) {
  scores.erase("checksum");
  return to_hex(Hasher().add_text(dump_json(scores, -1)).add_text(lines.value_or("")).value());
}

}  // namespace

bool Scored::has_test_set_of(const Scored& other) const {
  return (!test_set.empty() && test_set == other.test_set) ||
         setting(kDatasetSetting) == other.setting(kDatasetSetting);
}

fs::path ScoreFiles::scores() const {
  return run_dir / (name.empty() ? "eval.json" : "eval-" + name + ".json");
}

fs::path ScoreFiles::predictions() const {
  return run_dir / (name.empty() ? "predictions.jsonl" : "predictions-" + name + ".jsonl");
}

std::optional<Scored> ScoreFiles::read() const {
  try {
    const Json json = read_json(scores());
    if (json.at("version") > kScoresVersion || !json.at("examples").is_number())
      return std::nullopt;
    return Scored{.settings = json.at("settings").get<Settings>(),
                  .model = json.at("model"),
                  .weights = json.value("weights", ""),
                  .is_result_of_run = json.at("is_result_of_run"),
                  .test_set = json.value("test_set", ""),
                  .test_set_name = json.value("test_set_name", "held-out"),
                  .losses = json.value("warnings", std::vector<std::string>())};
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool ScoreFiles::are_whole() const {
  const Json json = read_json(scores());
  const bool has_predictions =
      json.contains("rouge1") || json.contains("f1") || json.contains("pearson");
  if (has_predictions && !fs::exists(predictions())) return false;
  if (!json.contains("checksum")) return true;
  return json["checksum"] ==
         checksum_of(json, has_predictions ? read_file(predictions(), UINT64_MAX) : "");
}

// The scores go first and come last, so they never stand beside another's predictions.
void ScoreFiles::write(const Scored& scored, Json figures,
                       const std::optional<std::string>& lines) const {
  figures.update({{"format", "riata-eval"},
                  {"version", kScoresVersion},
                  {"model", scored.model},
                  {"weights", scored.weights},
                  {"is_result_of_run", scored.is_result_of_run},
                  {"settings", scored.settings},
                  {"test_set", scored.test_set},
                  {"test_set_name", scored.test_set_name},
                  {"warnings", scored.losses}});
  figures["checksum"] = checksum_of(figures, lines);
  remove();
  if (lines) write_file_atomically(predictions(), *lines);
  write_json(scores(), figures);
}

void ScoreFiles::move_to(const ScoreFiles& other) const {
  other.remove();
  if (fs::exists(predictions())) fs::rename(predictions(), other.predictions());
  fs::rename(scores(), other.scores());
}

void ScoreFiles::remove() const {
  fs::remove(scores());
  fs::remove(predictions());
}

std::vector<std::pair<std::string, double>> listed_figures(const Json& scores) {
  std::vector<std::string> names{"loss",    "perplexity", "accuracy", "f1",
                                 "pearson", "spearman",   "margin",   "rouge1",
                                 "rouge2",  "rougeL",     "rougeLsum"};
  for (const auto& [name, value] : scores.items()) {
    if (name.ends_with("_loss")) names.push_back(name);
  }
  std::vector<std::pair<std::string, double>> figures;
  for (const std::string& name : names) {
    if (scores.contains(name) && scores[name].is_number()) figures.emplace_back(name, scores[name]);
  }
  return figures;
}

int decimals_of(std::string_view figure) {
  if (figure == "examples") return 0;
  return figure == "perplexity" || figure.starts_with("rouge") ? 2 : 4;
}

std::vector<ScoreFiles> list_score_files(const fs::path& run_dir) {
  std::vector<ScoreFiles> found;
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(run_dir, absent)) {
    const std::string stem = path.stem();
    if (path.extension() != ".json" || !(stem == "eval" || stem.starts_with("eval-"))) continue;
    found.push_back({run_dir, stem.substr(std::min<size_t>(stem.size(), 5))});
  }
  std::ranges::sort(found, {}, &ScoreFiles::name);
  return found;
}

}  // namespace riata
