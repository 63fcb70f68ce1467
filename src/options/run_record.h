// run.json: what the run in a folder is made of. It outlives the checkpoints.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "options/options.h"

namespace riata {

// Keys of a run's settings, beside those of options.
inline constexpr const char* kDatasetSetting = "the dataset";
inline constexpr const char* kWeightsSetting = "the model's weights";
inline constexpr const char* kAdapterSetting = "the adapter";
inline constexpr const char* kVocabularySetting = "the rules for new tokens";
inline constexpr const char* kStepsSetting = "the number of steps";

// Whatever decides a run's weights.
inline Settings with_sizes(Settings settings, int64_t batch_size, int64_t steps) {
  settings["batch_size"] = std::to_string(batch_size);
  settings[kStepsSetting] = std::to_string(steps);
  return settings;
}

struct RunRecord {
  Settings settings;  // with the sizes
  bool finished = false;
  fs::path dataset;
  Settings dataset_settings;
  int64_t examples = 0;
  int64_t held_out = 0;
  std::vector<std::string> losses;

  // Nothing if it is missing, as in a folder of the first release, or damaged.
  static std::optional<RunRecord> read(const fs::path& run_dir);
  // Leaves a file alone that already says this.
  void write(const fs::path& run_dir) const;
};

bool holds_checkpoints(const fs::path& run_dir);
bool holds_model_of_run(const fs::path& run_dir);

// Whether the folder holds training that a user could want: checkpoints, a model or a finished run.
bool holds_run(const fs::path& run_dir);

// The options that the run was last started with; nothing if it never was.
std::optional<Options> options_of_run(const fs::path& run_dir);

}  // namespace riata
