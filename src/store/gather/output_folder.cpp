#include "store/gather/output_folder.h"

#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "store/model_folder.h"

namespace riata {
namespace {

constexpr std::string_view kStagingSuffix = ".partial-";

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

OutputFolder::OutputFolder(const fs::path& path) : path_(resolved(path)) {
  if (fs::exists(path_) && !fs::is_directory(path_)) {
    throw InputError("{} is a file; give --output a folder", path_.string());
  }
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;  // The next run removes it.
  if (!staging_.empty()) fs::remove_all(staging_, ignored);
}

void OutputFolder::refuse_to_cover(const fs::path& input) const {
  if (!lies_within(input, path_)) return;
  throw InputError("writing {} would replace {}, which is an input; give --output a new folder",
                   path_.string(), input.string());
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

void OutputFolder::publish(ExportRecord record) {
  for (const fs::path& file : entries_of(staging_)) {
    if (!fs::is_regular_file(file)) continue;
    record.sizes[file.filename()] = fs::file_size(file);
    std::string& checksum = record.checksums[file.filename()];
    if (checksum.empty()) checksum = to_hex(Hasher().add_file(file).value());
  }
  record.write(staging_);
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
