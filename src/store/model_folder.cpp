#include "store/model_folder.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/hash.h"
#include "store/json_file.h"
#include "store/reader.h"
#include "store/safetensors.h"
#include "store/torch/torch_file.h"

namespace riata {
namespace {

constexpr uint64_t kMaxTextFileBytes = 256 << 20;
constexpr int64_t kSampleElements = 1024;

void list_file(const std::shared_ptr<Files>& files, FileId file, Catalog& catalog,
               const std::string& state_key = "") {
  if (files->name(file).ends_with(".safetensors")) {
    list_safetensors(files, file, catalog);
  } else {
    list_state_dict(files, file, catalog, state_key);
  }
}

void list_shards(const std::shared_ptr<Files>& files, FileId index_file, Catalog& catalog) {
  const auto weight_map = parse_json_file(*files, index_file, [&] {
    return parse_json(files->read_text(index_file, kMaxTextFileBytes), files->describe(index_file))
        .at("weight_map")
        .get<std::map<std::string, std::string>>();
  });
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : weight_map) shards.insert(shard);
  std::vector<std::string> missing;
  std::ranges::copy_if(shards, std::back_inserter(missing),
                       [&](const std::string& shard) { return !files->find(shard); });
  if (!missing.empty()) {
    throw InputError("{} lacks {}, which its index lists; copy or download the model again",
                     files->describe(), abridge(missing));
  }
  for (const std::string& shard : shards) list_file(files, *files->find(shard), catalog);
  for (const auto& [tensor, shard] : weight_map) {
    if (catalog.find(tensor) != nullptr) continue;
    throw InputError("{} lacks {}, which the index puts there; copy or download the model again",
                     files->describe(*files->find(shard)), tensor);
  }
}

std::shared_ptr<Files> open_folder(const fs::path& folder, int depth = 0) {
  return std::make_shared<Files>(std::vector{folder}, depth);
}

bool is_config_file(std::string_view name) {
  return name == "config.json" || name == "generation_config.json";
}

template <class Filter>
SideFiles read_files(Files& files, const std::string& subfolder, const Filter& wanted) {
  SideFiles contents;
  for (FileId file = 0; file < files.count(); ++file) {
    if (!files.name(file).starts_with(subfolder)) continue;
    const std::string name = files.name(file).substr(subfolder.size());
    if (wanted(name)) contents[name] = files.read_text(file, kMaxTextFileBytes);
  }
  return contents;
}

}  // namespace

std::optional<FileId> find_model_weights(const Files& files) {
  // In the order that transformers prefers them.
  for (const char* name : {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
                           "pytorch_model.bin.index.json"}) {
    if (const auto file = files.find(name)) return file;
  }
  return std::nullopt;
}

Catalog list_weights(const std::shared_ptr<Files>& files, FileId file,
                     const std::string& state_key) {
  Catalog catalog;
  if (files->name(file).ends_with(".index.json")) {
    list_shards(files, file, catalog);
  } else {
    list_file(files, file, catalog, state_key);
  }
  return catalog;
}

bool has_weights(const fs::path& folder) {
  return find_model_weights(*open_folder(folder)).has_value();
}

Catalog list_model(const fs::path& folder) {
  const auto files = open_folder(folder);
  if (const auto file = find_model_weights(*files)) return list_weights(files, *file);
  throw InputError(
      "{} has no weights (model.safetensors or pytorch_model.bin, whole or with an index); "
      "download the model with riata-fetch, or name another folder",
      folder.string());
}

bool is_obsolete_buffer(const StoredTensor& tensor) {
  return (tensor.name.ends_with(".bias") && tensor.shape.size() == 4) ||
         tensor.name.ends_with(".masked_bias") || tensor.name.ends_with(".inv_freq") ||
         tensor.name.ends_with(".position_ids");
}

std::string fingerprint_weights(const Catalog& catalog) {
  std::map<std::string_view, const StoredTensor*> by_name;
  for (const StoredTensor& tensor : catalog.tensors()) by_name[tensor.name] = &tensor;

  Hasher hasher;
  PieceReader reader;
  std::array<double, kSampleElements> sample{};  // Room for the widest type.
  for (const auto& [name, tensor] : by_name) {
    hasher.add_text(name).add_text(name_of(tensor->dtype)).add_number(tensor->shape.size());
    for (const int64_t size : tensor->shape) hasher.add_number(size);
    const int64_t count = std::min(tensor->count(), kSampleElements);
    const int64_t last = tensor->count() - count;
    for (const int64_t first : {int64_t{0}, last / 2, last}) {
      reader.read(*tensor, first, count, tensor->dtype, sample.data());
      hasher.add_bytes(sample.data(), count * size_of(tensor->dtype));
    }
  }
  return to_hex(hasher.value());
}

// Any architecture can be gathered, so this covers more than Riata's own tokenizers read.
bool is_tokenizer_file(std::string_view name) {
  static const std::set<std::string_view> names{"added_tokens.json",
                                                "bpe.codes",
                                                "chat_template.jinja",
                                                "chat_template.json",
                                                "merges.txt",
                                                "preprocessor_config.json",
                                                "processor_config.json",
                                                "sentencepiece.bpe.model",
                                                "sentencepiece.model",
                                                "source.spm",
                                                "special_tokens_map.json",
                                                "spiece.model",
                                                "spm.model",
                                                "target.spm",
                                                "tekken.json",
                                                "tiktoken.model",
                                                "tokenizer.json",
                                                "tokenizer.model",
                                                "tokenizer_config.json",
                                                "video_preprocessor_config.json",
                                                "vocab.json",
                                                "vocab.txt"};
  return names.contains(name) ||
         (name.starts_with("additional_chat_templates/") && name.ends_with(".jinja"));
}

SideFiles read_side_files(const fs::path& model, const fs::path& tokenizer) {
  SideFiles contents = read_files(*open_folder(model), "", [](std::string_view name) {
    return is_config_file(name) ||
           (is_tokenizer_file(name) && name.ends_with("processor_config.json"));
  });
  contents.merge(read_files(*open_folder(tokenizer, 1), "", is_tokenizer_file));
  return contents;
}

SideFiles read_side_files(Files& files, const std::string& subfolder) {
  return read_files(files, subfolder, [](std::string_view name) {
    return is_config_file(name) || is_tokenizer_file(name) || name == "adapter_config.json";
  });
}

void write_side_files(const fs::path& folder, const SideFiles& side_files) {
  for (const auto& [name, content] : side_files) {
    fs::create_directories((folder / name).parent_path());
    const File file(folder / name, File::Mode::kCreate);
    file.write_at(0, content.data(), content.size());
    file.sync();
  }
}

BaseModel describe_base_model(std::string name, const fs::path& folder, const Catalog& weights) {
  BaseModel base{std::move(name), fs::absolute(folder), fingerprint_weights(weights)};
  for (const StoredTensor& tensor : weights.tensors()) base.tensors.push_back(tensor.name);
  return base;
}

}  // namespace riata
