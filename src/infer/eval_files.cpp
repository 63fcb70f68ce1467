#include "infer/eval_files.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "options/run_record.h"
#include "tasks/held_out.h"
#include "text/rouge.h"
#include "text/utf8.h"

namespace riata {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, example, scores, targets, reference)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ScoredBatch, examples, loss_sum, labels, answers,
                                                outcomes)

namespace {

void print_scores(const Json& scores) {
  if (scores.contains("weights"))
    log::info("the scores of {}:", scores["weights"].get<std::string>());
  std::string line = log::count(scores["examples"]) + " held-out examples";
  for (const auto& [name, value] : listed_figures(scores))
    line += fmt::format(", {} {:.{}f}", name, value, decimals_of(name));
  log::info("{}", line);
}

// Adds the means of ROUGE to `scores`, and returns the text of predictions.jsonl.
std::string score_answers(const std::map<int64_t, std::span<const int32_t>>& answers,
                          const Dataset& dataset, const Tokenizer& tokenizer, Json& scores) {
  std::string lines;
  Rouge sum;
  Example asked;
  for (const auto& [example, tokens] : answers) {
    const std::string prediction = tokenizer.decode(tokens, SpecialTokens::kWithout);
    const std::string reference = replace_invalid_utf8(dataset.reference(example));
    const Rouge rouge = score_rouge(prediction, reference);
    sum = {sum.rouge1 + rouge.rouge1, sum.rouge2 + rouge.rouge2, sum.rouge_l + rouge.rouge_l,
           sum.rouge_lsum + rouge.rouge_lsum};
    dataset.read(Split::kEval, example, asked);
    const std::span prompt(std::as_const(asked.tokens).data(), last_target(asked).data());
    const Json line{{"prompt", tokenizer.decode(prompt, SpecialTokens::kWithout)},
                    {"prediction", prediction},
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

// The text of a classifier's predictions.jsonl.
std::string list_classes(std::span<const Outcome> outcomes, const Dataset& dataset,
                         const Tokenizer& tokenizer, const Classes& classes) {
  const auto named = [&](const std::vector<double>& values) {
    Json all = Json::array();
    for (size_t i = 0; i < values.size(); ++i) {
      if (classes.problem == Problem::kRegression) {
        all.push_back(values[i]);
      } else if (values[i] > 0) {
        all.push_back(classes.names[i]);
      }
    }
    return classes.problem != Problem::kMultiple && all.size() == 1 ? all[0] : all;
  };
  std::string lines;
  Example example;
  for (const Outcome& outcome : outcomes) {
    dataset.read(Split::kEval, outcome.example, example);
    const Json line{{"prompt", tokenizer.decode(example.tokens, SpecialTokens::kWithout)},
                    {"prediction", named(prediction_of(classes.problem, outcome.scores))},
                    {"reference", named(outcome.targets)},
                    {"logits", outcome.scores}};
    lines.append(line.dump()).append("\n");
  }
  return lines;
}

}  // namespace

std::span<const int32_t> last_target(const Example& example) {
  size_t end = example.tokens.size();
  while (end > 0 && example.is_target[end - 1] == 0) --end;
  size_t begin = end;
  while (begin > 0 && example.is_target[begin - 1] != 0) --begin;
  return std::span(example.tokens).subspan(begin, end - begin);
}

std::string pack(const std::vector<ScoredBatch>& batches) { return Json(batches).dump(); }

std::vector<ScoredBatch> unpack(const std::string& text) { return Json::parse(text); }

Settings score_settings(const InferOptions& options, Task task, const std::string& dataset,
                        int64_t held_out, const std::string& model) {
  Settings settings = options.result_settings(kEvaluate);
  // The seed draws masks and nothing else.
  if (task != Task::kMlm) settings.erase("seed");
  settings[kModelSetting] = model;
  settings[kDatasetSetting] = dataset;
  settings["the number of examples"] = std::to_string(options.data.held_out_count(held_out));
  settings["precision"] = options.layout.precision;
  return settings;
}

ScoreVerdict judge_scores(const fs::path& run_dir, const Scored& wanted, bool overwrite) {
  Output output{.way_out = "Give another --run-dir, with --model naming the weights to score"};
  for (const ScoreFiles& files : list_score_files(run_dir)) {
    const std::optional<Scored> scored = files.read();
    if (!scored && files.name.empty()) {
      output.claim = files.scores().string() + " is damaged, or not of this release";
      judge(output, wanted.settings, overwrite);
    }
    if (!scored || files.name == kUntunedName || !scored->has_test_set_of(wanted)) continue;
    output.made_from = scored->settings;
    output.is_whole = files.are_whole();
    // Training has moved on, and whatever replaced its model had the user's consent.
    const bool is_outgrown =
        wanted.is_result_of_run && scored->setting(kModelSetting) != wanted.setting(kModelSetting);
    output.claim = is_outgrown ? "" : files.scores().string() + " holds another evaluation";
    return {judge(output, wanted.settings, overwrite).verdict, files};
  }
  return {};
}

EvalFiles::EvalFiles(fs::path run_dir, Scored scored)
    : run_dir_(std::move(run_dir)),
      scored_(std::move(scored)),
      stamp_(to_hex(hash_text(Json{1, scored_.settings}.dump())) + "-") {}

bool EvalFiles::is_done(bool overwrite) const {
  const ScoreVerdict found = judge_scores(run_dir_, scored_, overwrite);
  if (!found.files || found.verdict != Verdict::kUpToDate) return false;
  const ScoreFiles latest{run_dir_};
  if (!found.files->name.empty()) {
    make_room();
    found.files->move_to(latest);
  }
  log::info("{} already holds these scores; nothing to do", latest.scores().string());
  print_scores(read_json(latest.scores()));
  return true;
}

std::vector<ScoredBatch> EvalFiles::resume(int64_t examples) const {
  const fs::path folder = run_dir_ / kScoredBatchesName;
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
  write_file_atomically(run_dir_ / kScoredBatchesName / name, Json(batch).dump());
}

void EvalFiles::make_room() const {
  const ScoreFiles latest{run_dir_};
  const std::optional<Scored> earlier = latest.read();
  if (!earlier || earlier->has_test_set_of(scored_)) return;
  // The name comes from a file, and becomes part of a path.
  const std::string stem = fs::path(earlier->test_set_name).filename();
  ScoreFiles aside{run_dir_, stem};
  for (int n = 2; aside.name.empty() || aside.name == kUntunedName || fs::exists(aside.scores());
       ++n) {
    aside.name = fmt::format("{}-{}", stem, n);
  }
  latest.move_to(aside);
  log::info("the earlier scores, of another test set, are now in {}", aside.scores().string());
}

void EvalFiles::finish(const std::vector<ScoredBatch>& batches, const Dataset& dataset,
                       const Tokenizer& tokenizer, const Predictor& predictor,
                       const std::optional<GenerationSettings>& generation) const {
  HeldOutTally tally(dataset);
  std::vector<Outcome> outcomes;
  int64_t labels = 0;
  size_t examples = 0;
  std::map<int64_t, std::span<const int32_t>> answers;
  for (const ScoredBatch& batch : batches) {
    tally.add(batch.examples.front(), batch.loss_sum, batch.labels);
    outcomes.insert(outcomes.end(), batch.outcomes.begin(), batch.outcomes.end());
    labels += batch.labels;
    examples += batch.examples.size();
    for (size_t i = 0; i < batch.answers.size(); ++i) {
      if (has_answer_to_find(dataset, batch.examples.at(i)))
        answers[batch.examples[i]] = batch.answers[i];
    }
  }
  std::ranges::sort(outcomes, {}, &Outcome::example);
  tally.add(outcomes);
  Json scores = tally.figures(predictor.criterion());
  // With no labels, as when no token of a very small set is masked, JSON has null for the loss.
  if (scores.empty()) log::warning("no held-out token has a label, so there is no loss");
  const double loss = scores.value("loss", double{NAN});
  scores.update({{"examples", examples}, {"loss", loss}});
  if (outcomes.empty()) scores.update({{"labels", labels}, {"perplexity", std::exp(loss)}});
  std::optional<std::string> lines;
  if (dataset.info().task == Task::kClassify)
    lines =
        list_classes(outcomes, dataset, tokenizer, predictor.model().classifier.value().classes);
  if (generation && !answers.empty()) {
    lines = score_answers(answers, dataset, tokenizer, scores);
    scores.update(
        {{"num_beams", generation->num_beams}, {"max_new_tokens", generation->max_new_tokens}});
  }
  // An untuned model's scores are what a run's are compared with, so they stay under other names.
  if (const auto replaced = judge_scores(run_dir_, scored_, /*overwrite=*/true).files) {
    if (scored_.is_result_of_run && !replaced->read().value().is_result_of_run) {
      replaced->move_to({run_dir_, kUntunedName});
      log::info("the earlier scores, of another model, are now in eval-before.json");
    }
    replaced->remove();
  }
  make_room();
  const ScoreFiles latest{run_dir_};
  Scored scored = scored_;
  scored.losses = log::losses();
  latest.write(scored, scores, lines);
  fs::remove_all(run_dir_ / kScoredBatchesName);
  print_scores(read_json(latest.scores()));
  log::info("wrote {}{}", latest.scores().string(), lines ? " and predictions.jsonl" : "");
  for (const std::string& line : scored.losses) log::write_warning(line);
}

}  // namespace riata
