#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "cluster/folder_lock.h"
#include "cluster/session.h"
#include "infer/eval_files.h"
#include "infer/generate.h"
#include "infer/options.h"
#include "infer/test_set.h"
#include "options/run_record.h"

namespace riata {
namespace {

using Indices = std::vector<int64_t>;

// Without answers to generate, a batch is only the work that a kill may lose.
constexpr int64_t kTokensBetweenSaves = 1 << 16;
constexpr std::chrono::seconds kTimeBetweenReports(30);

// The same options as the run's, unless the command gives others.
InferOptions with_loss_of_run(Options options) {
  if (const auto run = RunRecord::read(options.run_dir())) {
    for (const auto& [name, tasks] : loss_options()) {
      if (run->settings.contains(name)) options.fall_back_on(name, run->settings.at(name));
    }
  }
  return {options};
}

void require_start_of_run(const ModelChoice& start, const fs::path& run_dir) {
  const auto run = RunRecord::read(run_dir);
  if (!run) return;
  const Settings now = SourceModel(start).fingerprint();
  for (const char* key : {kWeightsSetting, kAdapterSetting}) {
    if (!run->settings.contains(key) || run->settings.at(key) == now.at(key)) continue;
    throw InputError(
        "{} has changed since the run in {} started from it, so it is no longer that run's "
        "reference; restore it, or train again with --overwrite",
        describe(start), run_dir.string());
  }
}

class Evaluation {
 public:
  Evaluation(const InferOptions& options, FoundModel model, const TestSet& test_set,
             const World& world)
      : options_(options),
        world_(world),
        model_(std::move(model)),
        test_set_(test_set),
        dataset_(test_set.dataset()),
        tokenizer_(TokenizerFiles(model_.choice.tokenizer)),
        count_(options.data.held_out_count(dataset_.size(Split::kEval))),
        examples_(dataset_.held_out(count_)) {
    model_.choice.suit(dataset_.info().task, dataset_.info().classes);
  }

  void run() {
    const EvalFiles files(options_.run_dir(), describe_scores());
    bool is_done = false;
    world_.on_root([&] { is_done = files.is_done(options_.overwrite); });
    if (world_.any(is_done)) return;
    if (has_targets(dataset_.info().task) && !options_.loss_only) choose_search();

    score_reference();
    Predictor predictor(model_.choice, options_, world_);
    std::vector<ScoredBatch> batches;
    // The loss of no examples checks that the dataset suits the model, before anything is written.
    world_.together([&] { predictor.loss(dataset_, {}); });
    world_.on_root([&] { batches = files.resume(dataset_.size(Split::kEval)); });
    batches = unpack(world_.broadcast(pack(batches)));

    const Indices share = own_share(batches);
    const std::vector<ScoredBatch> own = score_share(predictor, share, files);
    for (const std::string& packed : world_.all_gather(pack(own))) {
      if (world_.is_root()) std::ranges::move(unpack(packed), std::back_inserter(batches));
    }
    world_.on_root([&] { files.finish(batches, dataset_, tokenizer_, predictor, generation_); });
  }

 private:
  [[nodiscard]] Scored describe_scores() const {
    std::string model;
    std::string weights;
    world_.on_root([&] {
      model = fingerprint_model(model_.choice);
      weights = describe_weights(model_.choice);
    });
    const DatasetInfo& info = dataset_.info();
    return {.settings = score_settings(options_, info.task, test_set_.fingerprint(), count_,
                                       world_.broadcast(model)),
            .model = describe(model_.choice),
            .weights = weights,
            .is_result_of_run = model_.is_result_of_run,
            .test_set = identify_test_set(info.settings, info.fingerprint),
            .test_set_name = test_set_.name()};
  }

  // This rank's part of all the examples.
  [[nodiscard]] Indices every_nth() const {
    Indices own;
    for (size_t i = world_.rank(); i < examples_.size(); i += world_.size())
      own.push_back(examples_[i]);
    return own;
  }

  // That is the model that the run started from. It goes before the tuned one comes.
  void score_reference() {
    const Task task = dataset_.info().task;
    if (!is_judged_task(task) || needs_classifier(task) ||
        !preference_objective(task, options_.task, false).criterion->needs_reference)
      return;
    ModelChoice choice = model_.choice;
    std::optional<Options> run;
    world_.together([&] {
      if (model_.is_result_of_run) run = options_of_run(options_.run_dir());
      if (run) choice = model_to_train({*run});
    });
    if (run) {
      world_.on_root([&] { require_start_of_run(choice, options_.run_dir()); });
    } else {
      log::loss("with no run to say what it started from, the model is its own reference");
    }
    Predictor predictor(choice, options_, world_);
    std::vector<Outcome> own;
    world_.together([&] { own = predictor.loss(dataset_, every_nth()).outcomes; });
    for (const Outcome& outcome : gather_outcomes(own, world_))
      reference_[outcome.example] = {outcome.scores[0], outcome.scores[1]};
  }

  void choose_search() {
    int64_t longest = 1;
    world_.together([&] {
      Example example;
      for (const int64_t index : every_nth()) {
        if (!has_answer_to_find(dataset_, index)) continue;
        dataset_.read(Split::kEval, index, example);
        longest = std::max(longest, std::ssize(last_target(example)));
      }
    });
    longest = world_.max(longest);
    world_.together([&] {
      generation_ = choose_generation(options_, kEvaluate, model_.choice, tokenizer_, longest);
    });
  }

  // The examples that are left are dealt out longest first: ranks get like work, a batch holds like
  // lengths, and if memory is too small that shows at once.
  [[nodiscard]] Indices own_share(const std::vector<ScoredBatch>& scored) const {
    std::vector<bool> is_scored(dataset_.size(Split::kEval));
    for (const ScoredBatch& batch : scored) {
      for (const int64_t index : batch.examples) is_scored[index] = true;
    }
    std::vector<std::pair<int64_t, int64_t>> left;
    std::vector<int64_t> lengths(examples_.size());
    world_.together([&] {
      for (size_t i = world_.rank(); i < lengths.size(); i += world_.size())
        lengths[i] = dataset_.length(Split::kEval, examples_[i]);
    });
    world_.sum(lengths);
    for (size_t i = 0; i < lengths.size(); ++i) {
      if (!is_scored[examples_[i]]) left.emplace_back(lengths[i], examples_[i]);
    }
    std::ranges::sort(left, std::greater());
    log::info("scoring {} on {} held-out examples, on {} rank(s){}", describe(model_.choice),
              log::count(count_), world_.size(),
              generation_ ? fmt::format(", with {} beam(s) and up to {} new tokens",
                                        generation_->num_beams, generation_->max_new_tokens)
                          : "");
    if (!scored.empty()) {
      log::info("resuming: {} are already scored", log::count(count_ - std::ssize(left)));
    }
    Indices own;
    for (size_t i = world_.rank(); i < left.size(); i += world_.size()) {
      own.push_back(left[i].second);
    }
    std::ranges::stable_sort(own, {}, [&](int64_t example) { return dataset_.source_of(example); });
    return own;
  }

  // Collective. The ranks meet by the clock, so that an error or a signal on one soon stops all.
  std::vector<ScoredBatch> score_share(Predictor& predictor, const Indices& share,
                                       const EvalFiles& files) const {
    std::vector<ScoredBatch> batches;
    const int64_t room = generation_ ? options_.eval_batch_size : kTokensBetweenSaves;
    for (size_t next = 0;;) {
      world_.together([&] {
        const auto end = Clock::now() + kTimeBetweenReports;
        while (next < share.size() && Clock::now() < end && stop_signal() == 0) {
          Indices examples;
          for (int64_t used = 0; used < room && next < share.size(); ++next) {
            // A batch has one source.
            if (used > 0 && dataset_.source_of(share[next]) != dataset_.source_of(examples.front()))
              break;
            examples.push_back(share[next]);
            used += generation_ ? 1 : dataset_.length(Split::kEval, share[next]);
          }
          files.keep(batches.emplace_back(score_batch(predictor, examples)));
        }
      });
      if (!world_.any(next < share.size())) return batches;
      const int64_t left = world_.sum(static_cast<int64_t>(share.size() - next));
      log::info("scored {}%", 100 * (count_ - left) / count_);
      if (!world_.any(stop_signal() != 0)) continue;
      log::info("stopped, since a signal came; the same command resumes");
      throw StoppedEarly();
    }
  }

  ScoredBatch score_batch(Predictor& predictor, const Indices& examples) const {
    Predictor::Loss loss = predictor.loss(dataset_, examples);
    double all_scores = 0;
    for (Outcome& outcome : loss.outcomes) {
      if (!reference_.empty()) outcome.reference = reference_.at(outcome.example);
      all_scores += std::reduce(outcome.scores.begin(), outcome.scores.end());
    }
    if (!std::isfinite(loss.sum + all_scores)) {
      throw InputError("the model's loss isn't finite; check its weights, or try --precision fp32");
    }
    ScoredBatch batch{.examples = examples,
                      .loss_sum = loss.sum,
                      .labels = loss.labels,
                      .outcomes = loss.outcomes};
    if (!generation_) return batch;
    std::vector<std::vector<int32_t>> prompts;
    Example example;
    for (const int64_t index : examples) {
      dataset_.read(Split::kEval, index, example);
      prompts.emplace_back(std::as_const(example.tokens).data(), last_target(example).data());
      if (!has_answer_to_find(dataset_, index)) prompts.back().clear();
    }
    batch.answers = answer_prompts(predictor, *generation_, prompts);
    return batch;
  }

  const InferOptions& options_;
  const World& world_;
  FoundModel model_;
  const TestSet& test_set_;
  const Dataset& dataset_;
  Tokenizer tokenizer_;
  int64_t count_;
  Indices examples_;
  std::map<int64_t, std::array<double, 2>> reference_;
  std::optional<GenerationSettings> generation_;
};

}  // namespace

void evaluate(const InferOptions& given, const World& world) {
  catch_stop_signals();
  std::optional<InferOptions> completed;
  world.together([&] { completed = with_loss_of_run(given.command()); });
  const InferOptions& options = completed.value();
  const auto lock = lock_folder(options.run_dir(), world);
  FoundModel model;
  world.together([&] { model = find_model_to_run(options, kEvaluate); });
  if (!model.is_result_of_run && !options.data.train_file.empty()) {
    log::warning("{} holds no run of this model, so --model {} itself is scored, untuned",
                 options.run_dir().string(), describe(model.choice));
  }
  const TestSet test_set(options, model.choice, world);
  std::optional<Evaluation> evaluation;
  world.together([&] { evaluation.emplace(options, model, test_set, world); });
  evaluation.value().run();
}

}  // namespace riata
