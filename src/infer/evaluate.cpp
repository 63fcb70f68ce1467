#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "cluster/folder_lock.h"
#include "cluster/session.h"
#include "infer/eval_files.h"
#include "infer/generate.h"
#include "infer/options.h"
#include "infer/test_set.h"

namespace riata {
namespace {

using Indices = std::vector<int64_t>;

// Without answers to generate, a batch is only the work that a kill may lose.
constexpr int64_t kTokensBetweenSaves = 1 << 16;
constexpr std::chrono::seconds kTimeBetweenReports(30);

// The last run of targets: an answer, or a chat's last one. Everything before it is the prompt.
std::span<const int32_t> last_target(const Example& example) {
  size_t end = example.tokens.size();
  while (end > 0 && example.is_target[end - 1] == 0) --end;
  size_t begin = end;
  while (begin > 0 && example.is_target[begin - 1] != 0) --begin;
  return std::span(example.tokens).subspan(begin, end - begin);
}

class Evaluation {
 public:
  Evaluation(const InferOptions& options, const FoundModel& model, const TestSet& test_set,
             const World& world)
      : options_(options),
        world_(world),
        model_(model),
        test_set_(test_set),
        dataset_(test_set.dataset()),
        tokenizer_(TokenizerFiles(model_.choice.tokenizer)),
        count_(options.data.held_out_count(dataset_.size(Split::kEval))) {}

  void run() {
    const EvalFiles files(options_.run_dir(), describe_scores());
    bool is_done = false;
    world_.on_root([&] { is_done = files.is_done(options_.overwrite); });
    if (world_.any(is_done)) return;
    if (has_targets(dataset_.info().task) && !options_.loss_only) choose_search();

    Predictor predictor(model_.choice, options_, world_);
    std::vector<ScoredBatch> batches;
    // The loss of no examples checks that the dataset suits the model, before anything is written.
    world_.together([&] { predictor.loss(dataset_, {}); });
    world_.on_root([&] { batches = files.resume(count_); });
    batches = unpack(world_.broadcast(pack(batches)));

    Indices share;
    world_.together([&] { share = own_share(batches); });
    const std::vector<ScoredBatch> own = score_share(predictor, share, files);
    for (const std::string& packed : world_.all_gather(pack(own))) {
      if (world_.is_root()) std::ranges::move(unpack(packed), std::back_inserter(batches));
    }
    world_.on_root([&] { files.finish(batches, dataset_, tokenizer_, generation_); });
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

  void choose_search() {
    int64_t longest = 1;
    world_.together([&] {
      Example example;
      for (int64_t index = world_.rank(); index < count_; index += world_.size()) {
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
    std::vector<bool> is_scored(count_);
    for (const ScoredBatch& batch : scored) {
      for (const int64_t index : batch.examples) is_scored[index] = true;
    }
    std::vector<std::pair<int64_t, int64_t>> left;
    for (int64_t index = 0; index < count_; ++index) {
      if (!is_scored[index]) left.emplace_back(dataset_.length(Split::kEval, index), index);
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
    const Predictor::Loss loss = predictor.loss(dataset_, examples);
    if (!std::isfinite(loss.sum)) {
      throw InputError("the model's loss isn't finite; check its weights, or try --precision fp32");
    }
    ScoredBatch batch{.examples = examples, .loss_sum = loss.sum, .labels = loss.labels};
    if (!generation_) return batch;
    std::vector<std::vector<int32_t>> prompts;
    Example example;
    for (const int64_t index : examples) {
      dataset_.read(Split::kEval, index, example);
      prompts.emplace_back(std::as_const(example.tokens).data(), last_target(example).data());
    }
    batch.answers = answer_prompts(predictor, *generation_, prompts);
    return batch;
  }

  const InferOptions& options_;
  const World& world_;
  const FoundModel& model_;
  const TestSet& test_set_;
  const Dataset& dataset_;
  Tokenizer tokenizer_;
  int64_t count_;
  std::optional<GenerationSettings> generation_;
};

}  // namespace

void evaluate(const InferOptions& options, const World& world) {
  catch_stop_signals();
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
