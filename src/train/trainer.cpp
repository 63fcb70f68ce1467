#include "train/trainer.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "cluster/folder_lock.h"
#include "cluster/watchdog.h"
#include "comm/setup.h"
#include "ops/device.h"
#include "train/checkpoints.h"
#include "train/early_stop.h"
#include "train/loader.h"
#include "train/metrics.h"
#include "train/objective.h"
#include "train/run_plan.h"

namespace riata {
namespace {

constexpr int64_t kHeldOutExamplesAtOnce = 256;  // for each rank

std::optional<int64_t> if_given(const Options& options, std::string_view name) {
  return options.given(name) ? std::optional(options.integer(name)) : std::nullopt;
}

// The steps of a run, with the evaluations and checkpoints between them.
class Loop {
 public:
  Loop(const Options& options, const World& world, const Dataset& dataset, const Layout& layout,
       const Objective& objective, Engine& engine, Checkpoints& checkpoints, RunState state)
      : options_(options),
        world_(world),
        dataset_(dataset),
        layout_(layout),
        engine_(engine),
        checkpoints_(checkpoints),
        state_(std::move(state)),
        sampler_(dataset.size(Split::kTrain), state_.batch_size, options.integer("seed")),
        loader_(dataset, objective, sampler_, layout, world),
        learning_rate_(options, state_.total_steps) {}

  void run(const EarlyStop& early_stop, bool resumed) {
    early_stop.note_start();
    world_.on_root([&] {
      write_file_atomically(options_.run_dir() / "recipe.toml", options_.to_recipe());
      metrics_.emplace(options_.run_dir() / kMetricsName,
                       resumed ? std::optional(state_.step) : std::nullopt, state_.total_steps,
                       if_given(options_, "logging_steps"));
    });
    if (!resumed) evaluate();
    while (!state_.finished()) {
      const Activity activity(fmt::format("step {}", state_.step + 1));
      step();
      const bool save_is_due = evaluate_if_due(is_due("save_steps") || save_timer_rang());
      if (state_.finished()) break;
      Saver& saver = checkpoints_.saver();
      if (const auto reason = early_stop.reason(longest_step_ + longest_evaluation_, saver)) {
        checkpoints_.save_last(state_);
        early_stop.leave(state_.step, *reason);
      }
      saver.poll();
      if (save_is_due) {
        checkpoints_.save(state_);
        last_save_ = Clock::now();
      }
    }
    if (state_.step > 0 && state_.updates == 0) {
      throw Error("every step was skipped, so nothing was learnt; see the warnings above");
    }
    const Activity activity("the end of the run");
    checkpoints_.save_last(state_);
    early_stop.note_finish();
  }

 private:
  void step() {
    const auto start = Clock::now();
    const int64_t number = ++state_.step;
    const Share share = loader_.training_step(number);
    // Dividing by the labels of the whole step makes the update the same for every split.
    const auto labels = static_cast<double>(std::max<int64_t>(world_.sum(share.labels), 1));
    const double scale = state_.loss_scale.value;
    const Engine::Totals totals = engine_.compute_gradients(share.micro_batches, scale / labels);

    StepRecord record{
        .step = number,
        .epoch = static_cast<double>(number) / static_cast<double>(sampler_.steps_per_epoch()),
        .loss = totals.loss / labels,
        .grad_norm = totals.grad_norm / scale,
        .learning_rate = learning_rate_.at(number),
        .tokens = share.total_tokens};
    const bool dynamic_scale = layout_.precision == at::kHalf;
    if (dynamic_scale) record.loss_scale = scale;
    // The totals are the same on every rank, so all skip together.
    record.skipped = !std::isfinite(record.loss) || !std::isfinite(record.grad_norm);
    if (!record.skipped) update(record, scale);
    record.peak_memory_bytes = world_.max(peak_memory(layout_.device));
    record.seconds = seconds_since(start);
    longest_step_ = std::max(longest_step_, record.seconds);
    if (metrics_) metrics_->record_step(record);
    if (record.skipped) {
      state_.loss_scale.record_skip(number);
    } else {
      state_.loss_scale.record_clean_step(dynamic_scale);
    }
  }

  void update(const StepRecord& record, double loss_scale) {
    // As torch.nn.utils.clip_grad_norm_ has it.
    const double limit = options_.real("max_grad_norm");
    const double clip = limit > 0 ? std::min(1.0, limit / (record.grad_norm + 1e-6)) : 1.0;
    checkpoints_.saver().release_state();
    engine_.update({.learning_rate = record.learning_rate,
                    .beta1 = options_.real("adam_beta1"),
                    .beta2 = options_.real("adam_beta2"),
                    .epsilon = options_.real("adam_epsilon"),
                    .weight_decay = options_.real("weight_decay"),
                    .number = ++state_.updates,
                    .grad_scale = clip / loss_scale});
  }

  // Returns whether a save is due after all. --keep-best measures every checkpoint, and saves
  // whatever measures best.
  bool evaluate_if_due(bool save_is_due) {
    const bool keeps_best = options_.flag("keep_best");
    if (!state_.finished() && !is_due("eval_steps") && !(keeps_best && save_is_due)) {
      return save_is_due;
    }
    const std::optional<double> loss = evaluate();
    const bool is_best =
        keeps_best && loss && *loss < (state_.best ? state_.best->eval_loss : INFINITY);
    if (is_best) {
      state_.best = {state_.step, *loss};
      log::info("step {} has the lowest held-out loss so far, so its checkpoint stays",
                state_.step);
    }
    return save_is_due || is_best;
  }

  std::optional<double> evaluate() {
    const auto start = Clock::now();
    const Activity activity(fmt::format("the evaluation after step {}", state_.step));
    const int64_t all = dataset_.size(Split::kEval);
    const int64_t count = std::min(all, if_given(options_, "max_eval_samples").value_or(all));
    const int64_t at_once = kHeldOutExamplesAtOnce * world_.size();
    double loss = 0;
    int64_t labels = 0;
    for (int64_t first = 0; first < count; first += at_once) {
      const Share share = loader_.held_out(first, std::min(first + at_once, count));
      loss += engine_.compute_loss(share.micro_batches);
      labels += world_.sum(share.labels);
    }
    longest_evaluation_ = std::max(longest_evaluation_, seconds_since(start));
    if (labels == 0) return std::nullopt;
    loss /= static_cast<double>(labels);
    if (metrics_) metrics_->record_eval(state_.step, loss);
    return loss;
  }

  [[nodiscard]] bool is_due(std::string_view interval) const {
    return options_.given(interval) && state_.step % options_.integer(interval) == 0;
  }

  [[nodiscard]] bool save_timer_rang() const {
    const double minutes = options_.real("save_minutes");
    return minutes > 0 && world_.any(seconds_since(last_save_) >= 60 * minutes);
  }

  const Options& options_;
  const World& world_;
  const Dataset& dataset_;
  Layout layout_;
  Engine& engine_;
  Checkpoints& checkpoints_;
  RunState state_;
  Sampler sampler_;
  Loader loader_;
  LearningRate learning_rate_;
  std::optional<Metrics> metrics_;
  Clock::time_point last_save_ = Clock::now();
  double longest_step_ = 0;  // in seconds
  double longest_evaluation_ = 0;
};

RunState extend(RunState state, const RunState& planned) {
  if (state.total_steps != planned.total_steps) {
    log::warning(
        "the run grows from {} to {} steps; from here on the learning rate follows the "
        "schedule of the longer run",
        state.total_steps, planned.total_steps);
  }
  state.total_steps = planned.total_steps;
  return state;
}

void adopt_layout(RunState& state, const Layout& layout, const Options& options, int ranks) {
  if (state.precision != layout.precision_name()) {
    state.loss_scale = {layout.precision == at::kHalf ? options.real("initial_loss_scale") : 1};
  }
  state.ranks = ranks;
  state.zero = layout.zero;
  state.precision = layout.precision_name();
  state.device = layout.device.is_cuda() ? "cuda" : "cpu";
  state.micro_batch_tokens = layout.micro_batch_tokens;
}

// What suited a GPU says nothing of what suits a CPU, or the other way round.
std::optional<Layout> saved_layout(const RunState& saved, at::Device device) {
  if ((saved.device == "cuda") != device.is_cuda()) return std::nullopt;
  Layout layout{
      .device = device, .zero = saved.zero, .micro_batch_tokens = saved.micro_batch_tokens};
  if (saved.precision != "fp32")
    layout.precision = saved.precision == "fp16" ? at::kHalf : at::kBFloat16;
  return layout;
}

}  // namespace

void train(const Options& options, const World& world) {
  prepare_cpu(world.local_size(), /*poison=*/options.text("collectives") == "delayed");
  const c10::InferenceMode without_autograd;
  const EarlyStop early_stop(options, world);
  const Watchdog watchdog(world, options.real("hang_timeout"));
  const at::Device device = choose_device(options, world);

  std::optional<SourceModel> source;
  std::optional<Dataset> dataset;
  Objective objective;
  world.together([&] {
    source.emplace(model_to_train(options));
    objective = objective_for(dataset.emplace(dataset_path(options)), *source, options);
  });
  if (options.flag("keep_best") && dataset.value().size(Split::kEval) == 0) {
    throw InputError("--keep-best needs held-out examples; give --eval-file or --eval-fraction");
  }
  std::optional<FolderLock> lock;
  world.on_root([&] { lock.emplace(options.run_dir(), World::host_name()); });
  Checkpoints checkpoints(options, world, source.value());
  const std::optional<RunState> saved = checkpoints.newest();
  RunState state = plan_run(options, world, dataset.value(), source.value(), saved);
  const bool resumes = saved && carries_on(state, *saved, options);
  if (resumes && saved->step == state.total_steps && checkpoints.newest_is_sound()) {
    log::info("{} has finished its {} steps; nothing to do", options.run_dir().string(),
              saved->step);
    return;
  }

  Model& model = source.value().model();
  const Layout layout = choose_layout(options, world, device, model,
                                      resumes ? saved_layout(*saved, device) : std::nullopt);
  log::info(
      "training {} parameters for {} steps of {} examples: {} {} rank(s), ZeRO stage {}, {}, "
      "{} of state a rank",
      log::count(model.trained_parameters()), log::count(state.total_steps), state.batch_size,
      world.size(), device.is_cuda() ? "GPU" : "CPU", layout.zero, layout.precision_name(),
      log::bytes(state_bytes(layout, model, world.size())));
  const std::unique_ptr<Collectives> collectives = make_collectives(options, world, device);
  Engine engine(model, layout, *collectives);
  const std::optional<RunState> restored = resumes ? checkpoints.restore(engine) : std::nullopt;
  if (restored) state = extend(*restored, state);
  adopt_layout(state, layout, options, world.size());
  // The loop checks its options before anything is removed.
  Loop loop(options, world, dataset.value(), layout, objective, engine, checkpoints, state);
  if (!restored) checkpoints.start_afresh(engine);
  loop.run(early_stop, restored.has_value());
}

}  // namespace riata
