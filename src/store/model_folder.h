// A Hugging Face model folder: its weights as pieces, and the small files beside them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/catalog.h"

namespace riata {

// Lists model.safetensors or pytorch_model.bin, single or sharded. Reads only the headers.
// Throws InputError if the folder has no weights, or lacks a shard.
Catalog list_model(const fs::path& folder);
bool has_weights(const fs::path& folder);

// The same for the weights that one file holds or indexes.
Catalog list_weights(const std::shared_ptr<Files>& files, FileId file,
                     const std::string& state_key = "");
std::optional<FileId> find_model_weights(const Files& files);

// Older files store these constants, which models now compute.
bool is_obsolete_buffer(const StoredTensor& tensor);

// A hash of every tensor's name, shape and type, and of samples of its values. It doesn't depend
// on the path, the file format or the sharding, and reads about 12 KiB a tensor.
std::string fingerprint_weights(const Catalog& catalog);

// Contents by file name: config.json, generation_config.json, adapter_config.json and the
// tokenizer's files.
using SideFiles = std::map<std::string, std::string>;

// The config and generation config of `model`, and the tokenizer's files in `tokenizer`, as far
// as they exist. The two may be one folder.
SideFiles read_side_files(const fs::path& model, const fs::path& tokenizer);

// The same from `subfolder` ("" or "name/") of `files`, with an adapter's config.
SideFiles read_side_files(Files& files, const std::string& subfolder);
bool is_tokenizer_file(std::string_view name);
void write_side_files(const fs::path& folder, const SideFiles& side_files);

// The model that a run started from.
struct BaseModel {
  std::string name;  // As the user gave it.
  fs::path folder;
  std::string fingerprint;
  std::vector<std::string> tensors;  // Names. Those that a checkpoint lacks pass to its export.
};

BaseModel describe_base_model(std::string name, const fs::path& folder, const Catalog& weights);

}  // namespace riata
