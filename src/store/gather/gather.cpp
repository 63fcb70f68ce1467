#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/places.h"
#include "cluster/folder_lock.h"
#include "options/run_record.h"
#include "store/gather/inspect.h"
#include "store/gather/options.h"
#include "store/gather/output_folder.h"
#include "store/gather/write.h"

namespace riata {
namespace {

// Enough for Trainer's checkpoint-500/pytorch_model_fsdp_0/ under the folder that is named.
constexpr int kSearchDepth = 2;

// Below this share, the error is no larger than that of computing in 16 bits.
constexpr double kLeastRoundingReported = 0.01;
// Every export of a whole model is rounded, so only a loss that shows in its scores is told.
constexpr double kLeastRoundingOfWholeModel = 0.5;

// Nothing for a checkpoint that riata-train didn't write.
Settings settings_in(const CheckpointInfo& checkpoint) {
  try {
    const Json state = Json::parse(checkpoint.state);
    return with_sizes(state.at("settings").get<Settings>(), state.at("batch_size"),
                      state.at("total_steps"));
  } catch (const Json::exception&) {
    return {};
  }
}

ExportRecord record_for(const GatherOptions& options, const Source& source,
                        const Location& location) {
  ExportRecord record{.source = identify(source), .settings = options.result_settings(kGather)};
  if (source.run) {
    record.run = ExportRecord::name_run(
        location.run_steps.empty() ? location.folders.front() / ".." : location.run_steps,
        options.output_folder());
    record.step = source.run->step;
    record.run_length = std::max(record.step, location.run_length);
    record.trained_with = settings_in(*source.run);
    if (source.run->base) record.base_folder = source.run->base->folder;
    return record;
  }
  for (const auto& [name, given] :
       {std::pair("model", options.model), {"tokenizer", options.tokenizer}}) {
    record.settings[name] = given ? fs::canonical(find_model(*given)).string() : "none";
  }
  if (options.model) record.base_folder = record.settings["model"];
  return record;
}

void report_done(const fs::path& folder) {
  log::info("{} already holds this checkpoint; nothing to do", folder.string());
  for (const std::string& loss : ExportRecord::read(folder).value_or(ExportRecord()).losses) {
    log::write_loss(loss);
  }
}

// A purge, or a user short of space, may have taken the checkpoints of a finished run.
bool is_done_without_checkpoint(const GatherOptions& options) {
  if (!options.checkpoint.empty() || options.lists || options.verify) return false;
  const auto run = RunRecord::read(options.run_dir());
  if (!run || !run->finished || newest_complete(options.run_dir() / "checkpoints")) return false;
  const ExportRecord wanted = ExportRecord::of_finished_run(options, run->settings);
  if (judge_export(options.output_folder(), wanted, options.overwrite) != Verdict::kUpToDate)
    return false;
  report_done(options.output_folder());
  return true;
}

// The part that only rank 0 does.
struct Lead {
  std::optional<OutputFolder> output;
  ExportRecord record;
  Contents contents;
  fs::path staging;  // Empty if there is nothing to do.
};

void prepare(Lead& lead, const GatherOptions& options, const Source& source,
             const Location& location) {
  if (!location.run_steps.empty() && location.run_length == 0 && source.run &&
      !source.run->finished) {
    throw InputError(
        "training hasn't finished: its newest checkpoint is of step {}; run the training again, or "
        "gather that step with --checkpoint {}",
        source.run->step, location.folders.front().string());
  }
  OutputFolder& output = lead.output.emplace(options.output_folder());
  lead.record = record_for(options, source, location);
  for (const fs::path& folder : location.folders) output.refuse_to_cover(folder);
  if (source.run && source.run->base) output.refuse_to_cover(source.run->base->folder);
  if (!source.run && options.model) output.refuse_to_cover(options.model_folder());
  // The base model's config and tokenizer may have changed unseen, so --overwrite always writes.
  if (!options.overwrite && judge_export(output.path(), lead.record, false) == Verdict::kUpToDate) {
    return report_done(output.path());
  }
  lead.contents = choose_contents(options, source);
  if (!lead.contents.base_folder.empty()) output.refuse_to_cover(lead.contents.base_folder);
  if (const double lost = share_lost_to_rounding(options, source, lead.contents);
      lost >= kLeastRoundingOfWholeModel) {
    log::loss(
        "training has changed the weights so little that rounding them to 16 bits loses about "
        "{:.0f}% of the change, by norm; --dtype fp32 --overwrite keeps it",
        100 * lost);
  }
  lead.staging = output.stage();
}

// Each file has one writer, since network file systems differ in how they mix several. Ranks
// that see the staging folder and the base model take turns, and all supply their pieces.
Written write_on_all_ranks(const GatherOptions& options, const World& world, const Source& source,
                           const fs::path& staging, Contents& contents) {
  const fs::path base = world.broadcast(contents.base_folder);
  const std::string records = world.broadcast(records_in_use(source, contents));
  std::error_code unseen;
  const bool writes = fs::exists(staging, unseen) && (base.empty() || fs::exists(base, unseen));
  const std::vector<int64_t> writers = world.all_gather(writes ? 1 : 0);
  const int64_t turn = std::count(writers.begin(), writers.begin() + world.rank(), 1);
  const int64_t max_bytes = options.max_shard_size;
  const int64_t file_count = world.max(std::ssize(split_into_files(contents, max_bytes)));

  Written own;
  const auto write_own_files = [&] {
    if (!writes || turn >= file_count) return;
    if (!world.is_root()) contents = choose_contents(options, source);
    const std::vector<OutputFile> files = split_into_files(contents, max_bytes);
    if (world.is_root()) write_small_files(staging, contents, files);
    for (int64_t i = turn; i < file_count; i += std::ranges::count(writers, 1)) {
      write_weights(staging, files.at(i), *source.files, own);
    }
  };
  Written all;
  for (const std::string& packed : source.files->share([&] {
         check_records_during(source, records, write_own_files);
         return own.pack();
       })) {
    all.add_packed(packed);
  }
  return all;
}

void warn_of_losses(const Written& written) {
  if (!written.overflowed.empty()) {
    log::loss("fp16 turns values of {} into infinity; try bf16", abridge(written.overflowed, 4));
  }
  const double share = written.update > 0 ? std::sqrt(written.rounding / written.update) : 0;
  if (share < kLeastRoundingReported) return;
  log::loss(
      "rounding the merged weights to 16 bits loses {:.0f}% of the LoRA update, by norm; --dtype "
      "fp32 keeps it, and so does the adapter",
      100 * share);
}

}  // namespace

void gather(const GatherOptions& options, const World& world) {
  const auto start = Clock::now();
  // An export to anywhere else changes nothing of the run, which may go on training.
  const bool changes_run =
      world.any(world.is_root() && !options.lists && !options.verify &&
                resolved(options.output_folder()) == resolved(options.run_dir() / "model"));
  const auto lock = changes_run ? lock_folder(options.run_dir(), world) : nullptr;
  bool is_done = false;
  world.on_root([&] { is_done = is_done_without_checkpoint(options); });
  if (world.any(is_done)) return;
  const Location location = locate_checkpoint(options, world);
  const auto files = std::make_shared<Files>(world, location.folders, kSearchDepth);
  if (options.lists && world.is_root()) print_files(*files, world.size());
  const Source source = open_source(options, location, files);
  if (options.lists && world.is_root()) print_tensors(source);
  if (options.verify) verify(source);
  if (options.lists || options.verify) return;

  Lead lead;
  files->serve([&] {
    if (world.is_root()) prepare(lead, options, source, location);
  });
  const fs::path staging = world.broadcast(lead.staging);
  if (staging.empty()) return;

  int64_t bytes = 0;
  for (const OutputTensor& tensor : lead.contents.tensors) bytes += tensor.bytes();
  log::info("gathering {} tensors ({}) from the {} in {}", lead.contents.tensors.size(),
            log::bytes(bytes), source.kind, files->describe());
  const Written written = write_on_all_ranks(options, world, source, staging, lead.contents);
  world.on_root([&] {
    warn_of_losses(written);
    lead.record.checksums = written.checksums;
    lead.record.losses = log::losses();
    lead.output->publish(lead.record);
    log::info("wrote the {} to {} in {:.1f} s", lead.contents.is_adapter ? "adapter" : "model",
              lead.output->path().string(), seconds_since(start));
  });
}

}  // namespace riata
