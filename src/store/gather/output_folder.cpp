#include "store/gather/output_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "store/model_folder.h"

namespace riata {
namespace {

constexpr const char* kRecordName = "riata-gather.json";
constexpr std::string_view kStagingSuffix = ".partial-";

fs::path resolved(const fs::path& path) {
  const fs::path full = fs::weakly_canonical(fs::absolute(path));
  return full.has_filename() ? full : full.parent_path();
}

fs::path unique_sibling(const fs::path& path, std::string_view suffix) {
  std::random_device random;
  return fs::path(path).concat(suffix).concat(to_hex((uint64_t{random()} << 32U) | random()));
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

bool is_model_file(const std::string& name) {
  const bool is_weights = name.starts_with("model") || name.starts_with("pytorch_model") ||
                          name.starts_with("adapter_model");
  return (is_weights && (name.ends_with(".safetensors") || name.ends_with(".bin") ||
                         name.ends_with(".index.json"))) ||
         name == "config.json" || name == "generation_config.json" ||
         name == "adapter_config.json" || is_tokenizer_file(name);
}

// What killed runs left. Each is renamed first, so a run that is still alive can only fail.
void remove_abandoned_staging(const fs::path& path) {
  const std::string prefix = path.filename().concat(kStagingSuffix);
  for (const fs::path& entry : entries_of(path.parent_path())) {
    const std::string name = entry.filename();
    if (!name.starts_with(prefix) || name.size() != prefix.size() + to_hex(0).size()) continue;
    const fs::path doomed = unique_sibling(path, kStagingSuffix);
    fs::rename(entry, doomed);
    fs::remove_all(doomed);
  }
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, Provenance provenance)
    : path_(resolved(path)), provenance_(std::move(provenance)) {
  if (fs::exists(path_) && !fs::is_directory(path_)) {
    throw InputError("{} is a file; give --output a folder", path_.string());
  }
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;  // The next run removes it.
  if (!staging_.empty()) fs::remove_all(staging_, ignored);
}

void OutputFolder::refuse_to_cover(const fs::path& input) const {
  const fs::path inner = resolved(input);
  if (std::ranges::mismatch(path_, inner).in1 != path_.end()) return;
  throw InputError("writing {} would replace {}, which is an input; give --output a new folder",
                   path_.string(), input.string());
}

// Relative, so that a run folder can be moved with its model.
std::string OutputFolder::origin() const {
  if (provenance_.run_steps.empty()) return "";
  return resolved(provenance_.run_steps).lexically_relative(path_);
}

bool OutputFolder::is_done() const {
  if (!fs::exists(path_) || fs::is_empty(path_)) return false;
  std::string holds = "files that riata-gather didn't write";
  try {
    const Json record = fs::exists(path_ / kRecordName) ? read_json(path_ / kRecordName) : Json();
    const auto step = record.at("step").get<int64_t>();
    const std::string changes =
        describe_changes(record.at("settings").get<Settings>(), provenance_.settings);
    if (record.at("source") != provenance_.source) {
      if (!origin().empty() && record.at("run") == origin() && step <= provenance_.step) {
        return false;
      }
      holds = "the model of another checkpoint";
    } else if (changes.empty()) {
      const auto sizes = record.at("files").get<std::map<std::string, uint64_t>>();
      // Users edit configs and templates, so only the weights must have kept their size.
      return std::ranges::all_of(sizes, [&](const auto& file) {
        const fs::path path = path_ / file.first;
        return fs::exists(path) &&
               (path.extension() != ".safetensors" || fs::file_size(path) == file.second);
      });
    } else {
      holds = fmt::format("this checkpoint gathered with other options ({})", changes);
    }
  } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): so it isn't ours.
  }
  throw InputError("{} already holds {}; give another --output, or add --overwrite", path_.string(),
                   holds);
}

const fs::path& OutputFolder::stage() {
  try {
    fs::create_directories(path_.parent_path());
    remove_abandoned_staging(path_);
    staging_ = unique_sibling(path_, kStagingSuffix);
    fs::create_directory(staging_);
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot write in {}: {}; give another --output", path_.parent_path().string(),
                     error.code().message());
  }
  return staging_;
}

void OutputFolder::publish() {
  std::map<std::string, uint64_t> sizes;
  for (const fs::path& file : entries_of(staging_)) {
    if (fs::is_regular_file(file)) sizes[file.filename()] = fs::file_size(file);
  }
  write_json(staging_ / kRecordName, {{"format", "riata-gather"},
                                      {"version", 1},
                                      {"source", provenance_.source},
                                      {"run", origin()},
                                      {"step", provenance_.step},
                                      {"settings", provenance_.settings},
                                      {"files", sizes}});
  // Unlike a staging folder, this one is never removed unseen: it may hold the user's own files.
  const fs::path old = unique_sibling(path_, ".replaced-");
  const bool replaces = fs::exists(path_);
  if (replaces) fs::rename(path_, old);
  riata::publish(staging_, path_);
  staging_.clear();
  if (!replaces) return;
  for (const fs::path& entry : entries_of(old)) {
    const fs::path kept = path_ / entry.filename();
    if (!is_model_file(entry.filename()) && !fs::exists(kept)) fs::rename(entry, kept);
  }
  fs::remove_all(old);
}

}  // namespace riata
