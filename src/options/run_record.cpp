#include "options/run_record.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace riata {
namespace {

constexpr const char* kName = "run.json";
constexpr int kVersion = 1;

Json read_or_null(const fs::path& path) {
  try {
    return read_json(path);
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

std::optional<RunRecord> RunRecord::read(const fs::path& run_dir) {
  const Json json = read_or_null(run_dir / kName);
  try {
    if (json.at("format") != "riata-run") return std::nullopt;
    if (json.at("version") > kVersion) {
      throw InputError("{} was written by a later release of Riata; use that one",
                       (run_dir / kName).string());
    }
    for (const char* size : {"batch_size", kStepsSetting}) {
      if (!Json::parse(json.at("settings").at(size).get<std::string>()).is_number_integer())
        return std::nullopt;
    }
    return RunRecord{.settings = json.at("settings").get<Settings>(),
                     .finished = json.at("finished"),
                     .dataset = run_dir / json.at("dataset").get<std::string>(),
                     .dataset_settings = json.at("dataset_settings").get<Settings>(),
                     .examples = json.at("examples"),
                     .held_out = json.at("held_out"),
                     .losses = json.at("warnings").get<std::vector<std::string>>()};
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void RunRecord::write(const fs::path& run_dir) const {
  // Relative where it can be, so that the folder may be moved.
  const fs::path place =
      lies_within(dataset, run_dir) ? fs::relative(dataset, run_dir) : fs::absolute(dataset);
  const Json json{
      {"format", "riata-run"}, {"version", kVersion},       {"settings", settings},
      {"finished", finished},  {"dataset", place.string()}, {"dataset_settings", dataset_settings},
      {"examples", examples},  {"held_out", held_out},      {"warnings", losses}};
  if (json != read_or_null(run_dir / kName)) write_json(run_dir / kName, json);
}

bool holds_checkpoints(const fs::path& run_dir) {
  return fs::is_directory(run_dir / "checkpoints") && !fs::is_empty(run_dir / "checkpoints");
}

bool holds_model_of_run(const fs::path& run_dir) {
  const Json record = read_or_null(run_dir / "model" / "riata-gather.json");
  return record.contains("run") && record["run"] == "../checkpoints";
}

bool holds_run(const fs::path& run_dir) {
  const auto record = RunRecord::read(run_dir);
  return (record && record->finished) || holds_checkpoints(run_dir) || holds_model_of_run(run_dir);
}

std::optional<Options> options_of_run(const fs::path& run_dir) {
  if (!fs::exists(run_dir / "recipe.toml")) return std::nullopt;
  return Options({fs::absolute(run_dir / "recipe.toml").string()});
}

}  // namespace riata
