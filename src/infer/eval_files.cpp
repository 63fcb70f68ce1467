#include "infer/eval_files.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "text/rouge.h"
#include "text/utf8.h"

namespace riata {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ScoredBatch, examples, loss_sum, labels, answers)

namespace {

constexpr int kVersion = 1;
constexpr const char* kScores = "eval.json";
constexpr const char* kPredictions = "predictions.jsonl";
constexpr const char* kBatches = "eval.partial";

// Nothing unless the file is one that riata-eval wrote.
std::optional<Json> read_scores(const fs::path& path) {
  try {
    Json scores = read_json(path);
    scores.at("settings").get<Settings>();
    scores.at("is_result_of_run").get<bool>();
    scores.at("examples").get<int64_t>();
    return scores.at("version") <= kVersion ? std::optional(scores) : std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void print_scores(const Json& scores) {
  std::string line = log::count(scores["examples"]) + " held-out examples";
  for (const std::string key : {"loss", "perplexity", "rouge1", "rouge2", "rougeL", "rougeLsum"}) {
    if (!scores.contains(key) || !scores[key].is_number()) continue;
    line += fmt::format(", {} {:.{}f}", key, scores[key].get<double>(), key == "loss" ? 4 : 2);
  }
  log::info("{}", line);
}

// Adds the means of ROUGE to `scores`, and returns the text of predictions.jsonl.
std::string score_answers(const std::map<int64_t, std::span<const int32_t>>& answers,
                          const Dataset& dataset, const Tokenizer& tokenizer, Json& scores) {
  std::string lines;
  Rouge sum;
  for (const auto& [example, tokens] : answers) {
    const std::string prediction = tokenizer.decode(tokens, SpecialTokens::kWithout);
    const std::string reference = replace_invalid_utf8(dataset.reference(example));
    const Rouge rouge = score_rouge(prediction, reference);
    sum = {sum.rouge1 + rouge.rouge1, sum.rouge2 + rouge.rouge2, sum.rouge_l + rouge.rouge_l,
           sum.rouge_lsum + rouge.rouge_lsum};
    const Json line{{"prediction", prediction},
                    {"reference", reference},
                    {"tokens", std::vector(tokens.begin(), tokens.end())}};
    lines.append(line.dump()).append("\n");
  }
  const double scale = 100 / static_cast<double>(answers.size());
  scores.update({{"rouge1", sum.rouge1 * scale},
                 {"rouge2", sum.rouge2 * scale},
                 {"rougeL", sum.rouge_l * scale},
                 {"rougeLsum", sum.rouge_lsum * scale}});
  return lines;
}

}  // namespace

std::string pack(const std::vector<ScoredBatch>& batches) { return Json(batches).dump(); }

std::vector<ScoredBatch> unpack(const std::string& text) { return Json::parse(text); }

EvalFiles::EvalFiles(fs::path run_dir, FoundModel model, Settings settings)
    : run_dir_(std::move(run_dir)),
      model_(std::move(model)),
      settings_(std::move(settings)),
      stamp_(to_hex(hash_text(Json{kVersion, settings_}.dump())) + "-") {}

bool EvalFiles::is_done(bool overwrite) const {
  const fs::path path = run_dir_ / kScores;
  if (!fs::exists(path)) return false;
  std::string holds = "is damaged, or not of this release";
  if (const std::optional<Json> scores = read_scores(path)) {
    Settings before = scores->at("settings");
    const std::string changes = describe_changes(before, settings_);
    if (changes.empty()) {
      if (scores->contains("rouge1") && !fs::exists(run_dir_ / kPredictions)) return false;
      log::info("{} already holds these scores; nothing to do", path.string());
      print_scores(*scores);
      return true;
    }
    // Training has moved on, and whatever replaced its model had the user's consent.
    if (model_.is_result_of_run && before[kModelSetting] != settings_.at(kModelSetting))
      return false;
    holds = "holds another evaluation: " + changes;
  }
  if (overwrite) return false;
  throw InputError("{} {}. Replace it with --overwrite, or give another --run-dir and --dataset",
                   path.string(), holds);
}

std::vector<ScoredBatch> EvalFiles::resume(int64_t examples) const {
  const fs::path folder = run_dir_ / kBatches;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("cannot create {}: {}", folder.string(), error.message());
  std::vector<ScoredBatch> batches;
  std::vector<bool> is_scored(examples);
  const auto is_new = [&](int64_t index) {
    return index >= 0 && index < examples && !is_scored[index];
  };
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (!file.filename().string().starts_with(stamp_) || file.extension() != ".json") continue;
    try {
      ScoredBatch batch = Json::parse(read_file(file));
      if (!std::ranges::all_of(batch.examples, is_new)) continue;
      for (const int64_t index : batch.examples) is_scored[index] = true;
      batches.push_back(std::move(batch));
    } catch (const Json::exception&) {
      log::warning("{} is damaged; its examples will be scored again", file.string());
    }
  }
  return batches;
}

void EvalFiles::keep(const ScoredBatch& batch) const {
  const std::string name = fmt::format("{}{}.json", stamp_, batch.examples.front());
  write_file_atomically(run_dir_ / kBatches / name, Json(batch).dump());
}

// An untuned model's scores are what a run's are compared with, so they stay under other names.
void EvalFiles::move_earlier_scores_away() const {
  const std::optional<Json> earlier = read_scores(run_dir_ / kScores);
  if (earlier && model_.is_result_of_run && earlier->at("is_result_of_run") == false) {
    if (fs::exists(run_dir_ / kPredictions)) {
      fs::rename(run_dir_ / kPredictions, run_dir_ / "predictions-before.jsonl");
    }
    fs::rename(run_dir_ / kScores, run_dir_ / "eval-before.json");
    log::info("the earlier scores, of another model, are now in eval-before.json");
  }
  fs::remove(run_dir_ / kScores);
  fs::remove(run_dir_ / kPredictions);
}

void EvalFiles::finish(const std::vector<ScoredBatch>& batches, const Dataset& dataset,
                       const Tokenizer& tokenizer,
                       const std::optional<GenerationSettings>& generation) const {
  double loss = 0;
  int64_t labels = 0;
  size_t examples = 0;
  std::map<int64_t, std::span<const int32_t>> answers;
  for (const ScoredBatch& batch : batches) {
    loss += batch.loss_sum;
    labels += batch.labels;
    examples += batch.examples.size();
    for (size_t i = 0; i < batch.answers.size(); ++i) {
      answers[batch.examples.at(i)] = batch.answers[i];
    }
  }
  // With no labels, as when no token of a very small set is masked, JSON has null for both.
  loss /= static_cast<double>(labels);
  if (labels == 0) log::warning("no held-out token has a label, so there is no loss");
  Json scores{{"format", "riata-eval"},
              {"version", kVersion},
              {"model", describe(model_.choice)},
              {"is_result_of_run", model_.is_result_of_run},
              {"settings", settings_},
              {"examples", examples},
              {"labels", labels},
              {"loss", loss},
              {"perplexity", std::exp(loss)}};
  const std::string lines = generation ? score_answers(answers, dataset, tokenizer, scores) : "";
  // eval.json goes first and comes last, so it never stands beside another's predictions.
  move_earlier_scores_away();
  if (generation) {
    scores.update(
        {{"num_beams", generation->num_beams}, {"max_new_tokens", generation->max_new_tokens}});
    write_file_atomically(run_dir_ / kPredictions, lines);
  }
  write_json(run_dir_ / kScores, scores);
  fs::remove_all(run_dir_ / kBatches);
  print_scores(scores);
  log::info("wrote {}{}", (run_dir_ / kScores).string(),
            generation ? " and predictions.jsonl" : "");
}

}  // namespace riata
