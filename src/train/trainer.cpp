#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "cluster/folder_lock.h"
#include "cluster/watchdog.h"
#include "comm/setup.h"
#include "data/dataset_request.h"
#include "layout/allocation.h"
#include "ops/device.h"
#include "options/deepspeed.h"
#include "pretrained/loading.h"
#include "tasks/objective.h"
#include "train/layout_choice.h"
#include "train/loop.h"
#include "train/options.h"
#include "train/run_folder.h"
#include "train/run_request.h"

namespace riata {
namespace {

RunState extend(RunState state, const RunState& requested) {
  if (state.total_steps != requested.total_steps) {
    log::warning(
        "the run grows from {} to {} steps; from here on the learning rate follows the "
        "schedule of the longer run",
        state.total_steps, requested.total_steps);
  }
  state.total_steps = requested.total_steps;
  return state;
}

void adopt_layout(RunState& state, const Layout& layout, const TrainOptions& options, int ranks) {
  if (state.precision != layout.precision_name()) {
    state.loss_scale = {layout.precision == at::kHalf ? options.initial_loss_scale : 1};
  }
  state.ranks = ranks;
  state.zero = layout.zero;
  state.precision = layout.precision_name();
  state.device = layout.device.is_cuda() ? "cuda" : "cpu";
  state.micro_batch_tokens = layout.micro_batch_tokens;
  state.expert_parallel = layout.expert_parallel;
  state.context_parallel = layout.context_parallel;
  state.pipeline_stages = layout.stages;
}

// Keeps tensors and the copies for checkpoints inside what the allocation has.
void hold_to_estimate(const Estimate& estimate, const Allocation& allocation,
                      const TrainOptions& options, Checkpoints& checkpoints) {
  if (options.layout.memory_limit) {
    limit_tensor_memory(estimate.layout.device,
                        allocation.device_memory - fixed_runtime(allocation));
  }
  const double room = allocation.gpus ? allocation.host_memory - estimate.memory.host
                                      : allocation.device_memory - estimate.memory.device();
  checkpoints.limit_copies(static_cast<int64_t>(std::max(room, 0.0)));
}

void check_options(const TrainOptions& options, const Dataset& dataset, const World& world) {
  require_as_asked(options.data, dataset.info(), world);
  if (dataset.size(Split::kTrain) == 0) {
    throw InputError("{} has no examples to train on", options.data.dataset_path().string());
  }
  for (const auto& [is_on, flag] :
       {std::pair(options.load_best_model_at_end, "--load-best-model-at-end"),
        {options.early_stopping_patience.has_value(), "--early-stopping-patience"},
        {options.given("keep_best") && options.checkpoints.keep_best, "--keep-best"}}) {
    if (is_on && dataset.size(Split::kEval) == 0)
      throw InputError("{} needs held-out examples; give --eval-file or --eval-fraction", flag);
  }
  if (options.eval_steps && dataset.size(Split::kEval) == 0) {
    log::warning("--eval-steps does nothing without --eval-file or --eval-fraction");
  }
  for (const std::string& note : options.notes()) log::write_warning(note);
  if (options.deepspeed) {
    world.on_root([&] { log_deepspeed_tuning(*options.deepspeed); });
  }
}

// Collective. Rank 0 alone looks into the run folder.
std::pair<RunState, Action> choose_action(const TrainOptions& options, const Dataset& dataset,
                                          const SourceModel& source,
                                          const std::optional<RunState>& saved,
                                          const World& world) {
  RunState state;
  RunVerdict verdict;
  world.on_root([&] {
    Settings inputs = source.fingerprint();
    inputs[kDatasetSetting] = dataset.info().fingerprint;
    state = requested_run(options, inputs, dataset.epoch_size(), world.size(), saved);
    verdict = judge_run(state, saved, options);
    if (verdict.changes.empty()) return;
    log::warning("replacing the run in {}: {}", options.run_dir().string(), verdict.changes);
  });
  return {RunState::from_json(world.broadcast(state.to_json()), {}),
          static_cast<Action>(world.max(static_cast<int64_t>(verdict.action)))};
}

// One rank makes all the small reads.
Workload from_root(const World& world, const std::function<Workload()>& read) {
  Workload workload;
  std::stringstream text;
  world.on_root([&] {
    workload = read();
    text << workload.has_every_step << ' ' << workload.longest << ' ' << workload.held_out_tokens;
    for (const std::vector<ExampleSize>& step : workload.steps) {
      text << ' ' << step.size();
      for (const auto& [tokens, source, labels] : step)
        text << ' ' << tokens << ' ' << source << ' ' << labels;
    }
  });
  text.str(world.broadcast(text.str()));
  workload.steps.clear();
  text >> workload.has_every_step >> workload.longest >> workload.held_out_tokens;
  for (size_t size = 0; text >> size;) {
    for (auto& [tokens, source, labels] : workload.steps.emplace_back(size))
      text >> tokens >> source >> labels;
  }
  return workload;
}

// The engine holds the weights that the run starts from.
void complete_reference(Scorer& scorer, const EarlyStop& early_stop, int64_t step) {
  if (!scorer.lacks_reference()) return;
  early_stop.note_start();
  const auto first = Clock::now();
  while (scorer.lacks_reference()) {
    const auto start = Clock::now();
    scorer.score_more_of_reference();
    if (const auto reason = early_stop.reason(seconds_since(start), nullptr))
      early_stop.leave(step, *reason);
  }
  log::info("scored the reference in {:.1f} s", seconds_since(first));
}

[[noreturn]] void advise(std::string_view cause, const LayoutSearch& search,
                         const Estimate& estimate) {
  throw Error("{}. {}", cause.substr(0, cause.find(". ")),
              advice_after_running_out(search, estimate));
}

}  // namespace

void train(const TrainOptions& options, const World& world) {
  prepare_cpu(world.local_size(), /*poison=*/options.comm.collectives == "delayed");
  const c10::InferenceMode without_autograd;
  const EarlyStop early_stop(options, world);
  const Watchdog watchdog(world, options.hang_timeout);
  const at::Device device = choose_device(options.comm, world);
  prepare_gpu(device, options.layout.tf32);

  std::optional<SourceModel> source;
  std::optional<Dataset> dataset;
  Objective objective;
  world.together([&] {
    ModelChoice choice = model_to_train(options.source);
    const DatasetInfo& info = dataset.emplace(options.data.dataset_path()).info();
    choice.suit(info.task, info.classes);
    source.emplace(std::move(choice), &*dataset);
    objective = objective_for(*dataset, source->model(), source->tokenizer(), options.task);
  });
  check_options(options, dataset.value(), world);
  const auto lock = lock_folder(options.run_dir(), world);
  Checkpoints checkpoints(options.checkpoints, world, source.value());
  const std::optional<RunState> saved = checkpoints.newest();
  RunState state;
  Action action = Action::kStart;
  std::tie(state, action) = choose_action(options, dataset.value(), source.value(), saved, world);
  const bool resumes = saved && action == Action::kResume;
  const auto record = [&](bool finished) {
    world.on_root([&] { record_run(options, state, dataset.value(), finished); });
  };
  if (action == Action::kNone ||
      (resumes && saved->ends_run_of(state.total_steps) && checkpoints.newest_is_sound())) {
    world.on_root([&] {
      if (early_stop.is_noted()) forget_later_steps(options, state.total_steps);
    });
    record(/*finished=*/true);
    early_stop.note_finish();
    log::info("{} has finished its {} steps; nothing to do", options.run_dir().string(),
              state.total_steps);
    return;
  }

  Model& model = source.value().model();
  const LayoutRequest request = read_request(options.layout, model, present_ranks(world, device));
  // NCCL takes its memory before the estimate is made. An open stage is taken to be one that
  // shards.
  Mesh mesh = make_mesh(options.comm, world, device, request.least_layout().mesh(world.size()));
  const Allocation allocation =
      present_allocation(options.layout, world, device, request.precision);
  std::optional<LayoutSearch> search;
  const Workload workload = from_root(world, [&] {
    return sample_workload(*dataset, options.data, options.task.mlm_probability, state.batch_size,
                           state.total_steps);
  });
  world.together([&] { search.emplace(model, workload, allocation); });
  Estimate estimate =
      choose_layout(search.value(), request, options, resumes ? saved : std::nullopt);
  estimate.layout.device = device;
  const Layout& layout = estimate.layout;
  announce_layout(estimate, allocation, model, state);
  if (options.layout.show_program) log::write_info(search->listing(layout));
  choose_fast_paths(model, layout, options.layout, world);
  hold_to_estimate(estimate, allocation, options, checkpoints);

  try {
    Engine engine(
        model, layout,
        make_mesh(options.comm, world, device, layout.mesh(world.size()), std::move(mesh)));
    Scorer scorer(options, world, dataset.value(), objective, engine, layout, state);
    if (resumes && scorer.lacks_reference()) {
      load_source(engine, source.value(), world);
      complete_reference(scorer, early_stop, saved->step);
    }
    const std::optional<RunState> restored = resumes ? checkpoints.restore(engine) : std::nullopt;
    if (restored) state = extend(*restored, state);
    adopt_layout(state, layout, options, world.size());
    // The loop checks its options before anything is removed.
    Loop loop(options, world, dataset.value(), estimate, scorer, engine, checkpoints, state);
    if (!restored) {
      checkpoints.start_afresh(engine, [&] { remove_results(options, state.settings); });
    }
    record(/*finished=*/false);
    complete_reference(scorer, early_stop, 0);
    loop.run(early_stop, restored.has_value());
    record(/*finished=*/true);
  } catch (const c10::OutOfMemoryError& error) {
    advise(error.what_without_backtrace(), search.value(), estimate);
  } catch (const OutOfMemory& error) {
    advise(error.what(), search.value(), estimate);
  }
}

}  // namespace riata
