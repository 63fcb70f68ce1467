#include "train/source_model.h"

#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/random.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

// Each value follows from the seed, the name and the element, so any rank can make any slice.
void initialize(const Part& part, uint64_t seed, int64_t first, int64_t count, float* out) {
  const uint64_t stream = random_key(seed, hash_text(part.name));
  const auto mean = static_cast<float>(part.initializer.mean);
  const auto deviation = static_cast<float>(part.initializer.deviation);
  at::parallel_for(0, count, 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      // The Box-Muller transform, of the two halves of one key.
      const uint64_t key = scramble(stream + first + i);
      const float radius = std::sqrt(-2 * std::log(static_cast<float>((key >> 32) + 1) * 0x1p-32F));
      const float turn = static_cast<float>(key & 0xffffffff) * 0x1p-32F;
      out[i] = mean + deviation * radius * std::cos(2 * std::numbers::pi_v<float> * turn);
    }
  });
}

std::optional<double> dropout_override(const Options& options) {
  return options.given("dropout") ? std::optional(options.real("dropout")) : std::nullopt;
}

}  // namespace

SourceModel::SourceModel(const Options& options)
    : name_(options.text("model")),
      folder_(options.model_folder()),
      seed_(options.integer("seed")),
      config_(folder_, dropout_override(options)),
      side_files_(read_side_files(folder_, options.tokenizer_folder())) {
  adopt_tokenizer(options.tokenizer_folder());
  model_ = build_model(config_);
  if (!options.flag("from_scratch")) {
    if (!has_weights(folder_)) {
      throw InputError(
          "{} holds no weights: download them with riata-fetch, or start from random "
          "ones with --from-scratch",
          folder_.string());
    }
    stored_ = list_model(folder_);
    if (has_new_tokenizer_) {
      log::warning(
          "the tokenizer isn't the model's own: the embeddings now have {} rows, and a "
          "row that is kept may stand for another token",
          model_.vocab_size);
    }
  }
  for (const auto& weight : model_.weights) {
    parameters_ += element_count(weight->shape);
    for (const Part& part : weight->parts) {
      if (stored_) match_stored_tensors(part);
      names_.emplace(&part, part.name);
    }
  }
}

void SourceModel::adopt_tokenizer(const fs::path& tokenizer_folder) {
  has_new_tokenizer_ = !fs::exists(folder_ / "tokenizer.json") ||
                       tokenizer_fingerprint(folder_) != tokenizer_fingerprint(tokenizer_folder);
  if (!has_new_tokenizer_) return;
  const Tokenizer tokenizer(tokenizer_folder);
  config_.adopt(tokenizer);
  side_files_["config.json"] = config_.dump();
  if (const auto file = side_files_.find("generation_config.json"); file != side_files_.end()) {
    Json generation = parse_json(file->second, (folder_ / file->first).string());
    set_special_ids(generation, tokenizer);
    file->second = generation.dump(2) + "\n";
  }
}

void SourceModel::match_stored_tensors(const Part& part) {
  std::vector<std::string> candidates{part.name};
  if (part.name.starts_with(model_.optional_prefix)) {
    candidates.push_back(part.name.substr(model_.optional_prefix.size()));
  }
  candidates.insert(candidates.end(), part.tied_names.begin(), part.tied_names.end());
  for (const std::string& name : candidates) {
    const StoredTensor* tensor = stored_->find(name);
    if (tensor == nullptr) continue;
    Shape shape = tensor->shape;
    if (part.by_token && has_new_tokenizer_ && !shape.empty()) shape[0] = part.shape[0];
    if (shape != part.shape) {
      throw InputError(
          "{}: {} has shape {}, but config.json makes it {}; use the config that "
          "came with these weights",
          folder_.string(), name, tensor->shape, part.shape);
    }
    if (!is_convertible(tensor->dtype)) {
      throw InputError("{}: {} is {}; Riata trains only unquantised weights", folder_.string(),
                       name, name_of(tensor->dtype));
    }
    const auto [first, is_first] = names_.emplace(&part, name);
    if (!is_first && first->second != name) aliases_[name] = first->second;
  }
  if (!names_.contains(&part)) {
    throw InputError(
        "{} has no tensor {}, which config.json calls for; use the config that came "
        "with these weights",
        folder_.string(), part.name);
  }
}

void SourceModel::read(const Part& part, int64_t first, int64_t count, float* out) {
  int64_t known = 0;
  if (stored_) {
    // A table that has grown keeps its old rows, and draws new ones.
    const StoredTensor& tensor = stored_->at(stored_name(part));
    known = std::clamp<int64_t>(tensor.count() - first, 0, count);
    if (known > 0) reader_.read(tensor, first, known, DType::kF32, out);
  }
  initialize(part, seed_, first + known, count - known, out + known);
}

Settings SourceModel::fingerprint() const {
  return {{"the model's config", to_hex(hash_text(config_.dump()))},
          {"the model's weights", stored_ ? fingerprint_weights(*stored_) : "random"}};
}

CheckpointInfo SourceModel::export_info() const {
  CheckpointInfo info{.aliases = aliases_};
  if (!stored_) return info;
  info.base = describe_base_model(name_, folder_, *stored_);
  for (const auto& [part, name] : names_) info.export_dtypes[name] = stored_->at(name).dtype;
  return info;
}

}  // namespace riata
