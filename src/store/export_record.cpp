#include "store/export_record.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "options/run_record.h"

namespace riata {
namespace {

constexpr const char* kName = "riata-gather.json";
constexpr const char* kCheckpointSetting = "the checkpoint";

bool is_usable_edit(const fs::path& path) {
  const std::string text = read_file(path);
  return path.extension() == ".json" ? Json::accept(text)
                                     : !text.empty() && text.find('\0') == std::string::npos;
}

}  // namespace

std::optional<ExportRecord> ExportRecord::read(const fs::path& folder) {
  try {
    const Json json = read_json(folder / kName);
    ExportRecord record{
        .source = json.at("source"), .run = json.at("run"), .step = json.at("step")};
    json.at("settings").get_to(record.settings);
    json.at("files").get_to(record.sizes);
    // The first release wrote none of these.
    record.trained_with = json.value("trained_with", record.trained_with);
    record.run_length = json.value("run_length", record.step);
    record.base_folder = json.value("base_folder", record.base_folder);
    record.losses = json.value("warnings", record.losses);
    record.checksums = json.value("checksums", record.checksums);
    return record;
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void ExportRecord::write(const fs::path& folder) const {
  write_json(folder / kName, {{"format", "riata-gather"},
                              {"version", 1},
                              {"source", source},
                              {"run", run},
                              {"step", step},
                              {"run_length", run_length},
                              {"trained_with", trained_with},
                              {"settings", settings},
                              {"base_folder", base_folder},
                              {"warnings", losses},
                              {"files", sizes},
                              {"checksums", checksums}});
}

ExportRecord ExportRecord::of_finished_run(const Options& options, const Settings& trained_with) {
  return {.run = name_run(options.run_dir() / "checkpoints", options.output_folder()),
          .step = std::stoll(trained_with.at(kStepsSetting)),
          .trained_with = trained_with,
          .settings = options.result_settings(kGather)};
}

std::string ExportRecord::name_run(const fs::path& checkpoints, const fs::path& folder) {
  return resolved(checkpoints).lexically_relative(resolved(folder));
}

bool ExportRecord::is_of_same_run(const ExportRecord& other) const {
  Settings lasting = other.trained_with;
  lasting.erase(kStepsSetting);
  return !run.empty() && run == other.run &&
         (trained_with.empty() || describe_changes(trained_with, lasting).empty());
}

bool ExportRecord::is_whole(const fs::path& folder) const {
  return std::ranges::all_of(sizes, [&](const auto& file) {
    const fs::path path = folder / file.first;
    if (!fs::is_regular_file(path)) return false;
    const auto checksum = checksums.find(file.first);
    if (fs::file_size(path) == file.second &&
        (checksum == checksums.end() ||
         checksum->second == to_hex(Hasher().add_file(path).value()))) {
      return true;
    }
    if (path.extension() == ".safetensors" || !is_usable_edit(path)) return false;
    log::warning("{} has been edited since it was gathered; --overwrite restores it",
                 path.string());
    return true;
  });
}

void ExportRecord::remove(const fs::path& folder) const {
  for (const auto& [name, size] : sizes) fs::remove(folder / fs::path(name).filename());
  fs::remove_all(folder / "additional_chat_templates");
  fs::remove(folder / kName);
  std::error_code holds_more;
  fs::remove(folder, holds_more);
}

Verdict judge_export(const fs::path& folder, const ExportRecord& wanted, bool overwrite) {
  if (!fs::exists(folder) || fs::is_empty(folder)) return Verdict::kToBeMade;
  const std::optional<ExportRecord> record = ExportRecord::read(folder);
  const std::string holds = folder.string() + " already holds ";
  Output output{.claim = holds + "files that riata-gather didn't write",
                .way_out = "Give another --output"};
  Settings settings = wanted.settings;
  if (record) {
    const bool is_same_run = record->is_of_same_run(wanted);
    output.made_from = record->settings;
    output.claim = holds + "this checkpoint gathered with other options";
    if (wanted.source.empty()
            ? !is_same_run || record->run_length != wanted.run_length
            : record->source != wanted.source || record->run_length < wanted.run_length) {
      (*output.made_from)[kCheckpointSetting] = record->source;
      settings[kCheckpointSetting] = wanted.source.empty() ? "this run's last" : wanted.source;
      const bool is_outgrown = is_same_run && record->run_length <= wanted.run_length;
      output.claim = is_outgrown ? "" : holds + "the model of another checkpoint";
    }
  }
  const Verdict verdict = judge(output, settings, overwrite).verdict;
  return record && verdict == Verdict::kUpToDate && record->is_whole(folder) ? verdict
                                                                             : Verdict::kToBeMade;
}

}  // namespace riata
