#include "train/monitor.h"

#include <c10/core/Event.h>

#include <cstring>
#include <ctime>
#include <deque>
#include <exception>

#include "base/log.h"
#include "base/places.h"
#include "comm/streams.h"
#include "ops/gpu.h"

namespace riata {
namespace {

constexpr std::string_view kTraceName = "timeline.json";
constexpr int64_t kStepsBetweenCollections = 10;
constexpr double kSecondsBetweenWrites = 120;

// Marks are events on the compute stream, so a span's time is the GPU's own, and a wait's is the
// time for which the stream had nothing that it could run.
class GpuStopwatch final : public Stopwatch {
 public:
  explicit GpuStopwatch(at::Device device) : device_(device) {
    mark();
    events_.front().synchronize();
  }

  void mark() noexcept override {
    try {
      if (used_ == events_.size()) {
        events_.emplace_back(device_.type(), c10::EventFlag::BACKEND_DEFAULT);  // with timing
      }
      events_[used_++].record(current_stream(device_));
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  std::vector<double> read() override {
    if (failure_) std::rethrow_exception(failure_);
    events_[used_ - 1].synchronize();
    std::vector<double> times;
    for (size_t i = 1; i < used_; ++i) {
      times.push_back(seconds_ += 1e-3 * events_[i - 1].elapsedTime(events_[i]));
    }
    std::swap(events_.front(), events_[used_ - 1]);
    used_ = 1;
    return times;
  }

  void enter([[maybe_unused]] std::string_view name) override {
    if constexpr (kWithCuda) gpu::push_range(std::string(name));
  }

  void leave() noexcept override {
    if constexpr (kWithCuda) gpu::pop_range();
  }

 private:
  at::Device device_;
  std::deque<c10::Event> events_;  // the first is the last one read
  size_t used_ = 0;
  double seconds_ = 0;
  std::exception_ptr failure_;
};

// The ranks leave a barrier together, so their clocks agree without any common time of day.
std::unique_ptr<Stopwatch> start_together(const World& world, at::Device device) {
  world.barrier();
  return device.is_cpu() ? make_host_stopwatch() : std::make_unique<GpuStopwatch>(device);
}

std::vector<Launch> begin_launch(const TrainOptions& options, const World& world,
                                 const RunState& state, bool resumed) {
  Launch launch{
      .started = std::time(nullptr),
      .updated = std::time(nullptr),
      .job = environment_variable("SLURM_JOB_ID").value_or(""),
      .from_step = state.step,
      .step = state.step,
      .total_steps = state.total_steps,
      .layout = fmt::format("{} {} rank(s), ZeRO stage {}, {}", state.ranks,
                            state.device == "cuda" ? "GPU" : "CPU", state.zero, state.precision)};
  for (std::string& host : world.all_gather(World::host_name())) {
    launch.ranks.push_back({std::move(host)});
  }
  std::vector<Launch> launches;
  if (world.is_root() && resumed) launches = read_launches(options.run_dir());
  launches.push_back(std::move(launch));
  world.on_root([&] {
    if (!resumed) fs::remove(options.run_dir() / kTraceName);
    write_launches(options.run_dir(), launches);
  });
  return launches;
}

// What each rank sends of itself.
struct Totals {
  int64_t tokens;
  WorkSeconds seconds;
};

}  // namespace

Monitor::Monitor(const TrainOptions& options, const World& world, at::Device device,
                 const RunState& state, bool resumed)
    : world_(&world),
      run_dir_(options.run_dir()),
      traced_steps_(options.traced_steps),
      launches_(begin_launch(options, world, state, resumed)),
      timeline_(start_together(world, device), traced_steps_ > 0) {
  const size_t each = world.size() / state.pipeline_stages;
  for (int stage = 0; stage < state.pipeline_stages; ++stage)
    stragglers_.emplace_back(stage * each, (stage + 1) * each);
}

void Monitor::note_step(int64_t tokens) {
  tokens_ += tokens;
  ++launches_.back().step;
  if (++steps_ == traced_steps_) write_trace();
  if (steps_ == 1 || steps_ % kStepsBetweenCollections == 0) collect_times();
  if (steps_ == 1 || seconds_since(last_write_) >= kSecondsBetweenWrites) write();
}

void Monitor::note_end(std::string_view outcome) {
  collect_times();
  launches_.back().outcome = outcome;
  write();
  if (traced_steps_ > 0) write_trace();
}

void Monitor::collect_times() {
  Totals totals{tokens_, timeline_.seconds()};
  const std::vector<std::string> all =
      world_->all_gather(std::string(reinterpret_cast<const char*>(&totals), sizeof totals));
  std::vector<RankTime>& ranks = launches_.back().ranks;
  for (size_t i = 0; i < all.size(); ++i) {
    std::memcpy(&totals, all[i].data(), sizeof totals);
    ranks[i].tokens = totals.tokens;
    ranks[i].seconds = totals.seconds;
  }
  for (Stragglers& of_stage : stragglers_) {
    for (const std::string& warning : of_stage.update(ranks)) log::warning("{}", warning);
  }
}

void Monitor::write() {
  if (!world_->is_root()) return;
  launches_.back().updated = std::time(nullptr);
  write_launches(run_dir_, launches_);
  last_write_ = Clock::now();
}

// The ranks' parts pass one at a time, so that no rank holds them all.
void Monitor::write_trace() {
  traced_steps_ = 0;
  const bool was_cut = world_->any(!timeline_.traces());
  const std::string own = timeline_.take_trace(
      world_->rank(), fmt::format("rank {} on {}", world_->rank(), World::host_name()));
  const fs::path path = run_dir_ / kTraceName;
  std::optional<File> file;
  world_->on_root([&] { file.emplace(partial_path(path), File::Mode::kCreate); });
  const auto append = [&](const std::string& text) {
    world_->on_root([&] { file->write_at(file->size(), text.data(), text.size()); });
  };
  for (int rank = 0; rank < world_->size(); ++rank) {
    append((rank == 0 ? "{\"traceEvents\":[\n" : ",\n") + world_->broadcast(own, rank));
  }
  append("\n]}\n");
  world_->on_root([&] {
    file->sync();
    publish(file->path(), path);
  });
  if (was_cut) {
    log::warning("the trace ends early, at its limit of {} events a rank",
                 log::count(Timeline::kMostTraced));
  }
  log::info("wrote {}, with {} step(s); open it in Perfetto or chrome://tracing", path.string(),
            steps_);
}

}  // namespace riata
