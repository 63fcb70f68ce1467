#include "store/gather/gather.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/places.h"
#include "store/gather/inspect.h"
#include "store/gather/output_folder.h"
#include "store/gather/write.h"

namespace riata {
namespace {

// Enough for Trainer's checkpoint-500/pytorch_model_fsdp_0/ under the folder that is named.
constexpr int kSearchDepth = 2;

Provenance provenance_of(const Options& options, const Source& source, const Location& location) {
  Provenance provenance{.source = identify(source), .settings = options.result_settings(kGather)};
  if (source.run) {
    provenance.run_steps = location.folders.front() / "..";
    provenance.step = source.run->step;
  } else {
    for (const std::string name : {"model", "tokenizer"}) {
      provenance.settings[name] =
          options.given(name) ? fs::canonical(find_model(options.text(name))).string() : "none";
    }
  }
  return provenance;
}

// The part that only rank 0 does.
struct Lead {
  std::optional<OutputFolder> output;
  GatherPlan plan;
  fs::path staging;  // Empty if there is nothing to do.
};

void prepare(Lead& lead, const Options& options, const Source& source, const Location& location) {
  if (!location.run_steps.empty() && source.run && !source.run->finished) {
    throw InputError(
        "training hasn't finished: its newest checkpoint is of step {}; run the training again, or "
        "gather that step with --checkpoint {}",
        source.run->step, location.folders.front().string());
  }
  const fs::path path =
      options.given("output") ? options.path("output") : options.run_dir() / "model";
  OutputFolder& output = lead.output.emplace(path, provenance_of(options, source, location));
  for (const fs::path& folder : location.folders) output.refuse_to_cover(folder);
  if (source.run && source.run->base) output.refuse_to_cover(source.run->base->folder);
  if (!source.run && options.given("model")) output.refuse_to_cover(options.model_folder());
  if (!options.flag("overwrite") && output.is_done()) {
    log::info("{} already holds this checkpoint; nothing to do", output.path().string());
    return;
  }
  lead.plan = make_plan(options, source);
  if (!lead.plan.base_folder.empty()) output.refuse_to_cover(lead.plan.base_folder);
  lead.staging = output.stage();
}

// Each file has one writer, since network file systems differ in how they mix several. Ranks
// that see the staging folder and the base model take turns, and all supply their pieces.
void write_on_all_ranks(const Options& options, const World& world, const Source& source,
                        const fs::path& staging, GatherPlan& plan) {
  const fs::path base = world.broadcast(plan.base_folder);
  const std::string records = world.broadcast(records_in_use(source, plan));
  std::error_code unseen;
  const bool writes = fs::exists(staging, unseen) && (base.empty() || fs::exists(base, unseen));
  const std::vector<int64_t> writers = world.all_gather(writes ? 1 : 0);
  const int64_t turn = std::count(writers.begin(), writers.begin() + world.rank(), 1);
  const int64_t max_bytes = options.integer("max_shard_size");
  const int64_t file_count = world.max(std::ssize(split_into_files(plan, max_bytes)));

  std::vector<std::string> overflowed;
  const auto write_own_files = [&] {
    if (!writes || turn >= file_count) return;
    if (!world.is_root()) plan = make_plan(options, source);
    const std::vector<OutputFile> files = split_into_files(plan, max_bytes);
    if (world.is_root()) write_small_files(staging, plan, files);
    for (int64_t i = turn; i < file_count; i += std::ranges::count(writers, 1)) {
      std::ranges::copy(write_weights(staging, files.at(i), *source.files),
                        std::back_inserter(overflowed));
    }
  };
  for (const std::string& names : source.files->share([&] {
         check_records_during(source, records, write_own_files);
         return abridge(overflowed, 4);
       })) {
    if (!names.empty()) log::warning("fp16 turns values of {} into infinity; try bf16", names);
  }
}

}  // namespace

void gather(const Options& options, const World& world) {
  const auto start = Clock::now();
  const Location location = locate_checkpoint(options, world);
  const auto files = std::make_shared<Files>(world, location.folders, kSearchDepth);
  if (options.flag("list") && world.is_root()) print_files(*files, world.size());
  const Source source = open_source(options, location, files);
  if (options.flag("list") && world.is_root()) print_tensors(source);
  if (options.flag("verify")) verify(source);
  if (options.flag("list") || options.flag("verify")) return;

  Lead lead;
  files->serve([&] {
    if (world.is_root()) prepare(lead, options, source, location);
  });
  const fs::path staging = world.broadcast(lead.staging);
  if (staging.empty()) return;

  int64_t bytes = 0;
  for (const OutputTensor& tensor : lead.plan.tensors) bytes += tensor.bytes();
  log::info("gathering {} tensors ({}) from the {} in {}", lead.plan.tensors.size(),
            log::bytes(static_cast<double>(bytes)), source.kind, files->describe());
  write_on_all_ranks(options, world, source, staging, lead.plan);
  world.on_root([&] {
    lead.output->publish();
    log::info("wrote the {} to {} in {:.1f} s", lead.plan.is_adapter ? "adapter" : "model",
              lead.output->path().string(), seconds_since(start));
  });
}

}  // namespace riata
