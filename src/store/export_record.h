// riata-gather.json: what an exported model was made from.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "options/provenance.h"

namespace riata {

struct ExportRecord {
  std::string source;  // The checkpoint's identity; empty in a request that hasn't seen it.
  // Of a Riata checkpoint: the folder of the run's steps, from the export's, and the run's
  // settings.
  std::string run;
  int64_t step = 0;
  int64_t run_length = step;  // the steps that were asked of a run whose result is an earlier one
  Settings trained_with;
  Settings settings;
  std::string base_folder;
  std::vector<std::string> losses;
  std::map<std::string, uint64_t> sizes;
  std::map<std::string, std::string> checksums;

  // Nothing if it is missing or damaged.
  static std::optional<ExportRecord> read(const fs::path& folder);
  void write(const fs::path& folder) const;

  // What the options ask for, of a run with these settings that has finished.
  static ExportRecord of_finished_run(const Options& options, const Settings& trained_with);
  // Relative, so that a run folder can be moved with its model.
  static std::string name_run(const fs::path& checkpoints, const fs::path& folder);

  // At whatever step.
  [[nodiscard]] bool is_of_same_run(const ExportRecord& other) const;
  // Reads every file. Users edit configs and templates, so those need only be readable.
  [[nodiscard]] bool is_whole(const fs::path& folder) const;
  // Removes the files that it lists, and itself.
  void remove(const fs::path& folder) const;
};

// Throws if the folder holds anything but what is wanted or an earlier step of the same run.
Verdict judge_export(const fs::path& folder, const ExportRecord& wanted, bool overwrite);

}  // namespace riata
