#include "pretrained/source_model.h"

#include <ATen/Parallel.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/random.h"
#include "options/run_record.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

// The part's own name first. Hub files may lack the prefix, or keep TensorFlow's names for norms.
std::vector<std::string> possible_names(const Part& part, const std::string& prefix) {
  std::vector<std::string> names{part.name};
  const std::string module = part.name.substr(0, part.name.rfind('.'));
  if (module.ends_with("LayerNorm"))
    names.push_back(module + (part.name.ends_with("bias") ? ".beta" : ".gamma"));
  if (!prefix.empty() && part.name.starts_with(prefix)) {
    for (size_t i = 0, count = names.size(); i < count; ++i)
      names.push_back(names[i].substr(prefix.size()));
  }
  names.insert(names.end(), part.tied_names.begin(), part.tied_names.end());
  return names;
}

}  // namespace

void initialize(const Part& part, uint64_t seed, int64_t first, int64_t count, float* out) {
  const uint64_t stream = random_key(seed, hash_text(part.name));
  const Initializer& start = part.initializer;
  at::parallel_for(0, count, 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      // The Box-Muller transform, of the two halves of one key.
      const uint64_t key = scramble(stream + first + i);
      const float radius = std::sqrt(-2 * std::log(static_cast<float>((key >> 32) + 1) * 0x1p-32F));
      const float turn = static_cast<float>(key & 0xffffffff) * 0x1p-32F;
      const float normal = radius * std::cos(2 * std::numbers::pi_v<float> * turn);
      out[i] =
          static_cast<float>(start.mean + start.deviation * normal + start.bound * (2 * turn - 1));
    }
  });
  const auto place = [&](int64_t row) {
    return std::clamp<int64_t>(row * part.shape.back() - first, 0, count);
  };
  if (start.zero_row >= 0)
    std::fill(out + place(start.zero_row), out + place(start.zero_row + 1), 0.0F);
}

SourceModel::SourceModel(ModelChoice choice)
    : choice_(std::move(choice)),
      config_(choice_.folder / "config.json", choice_.dropout),
      side_files_(read_side_files(choice_.folder, choice_.tokenizer_folder)) {
  adopt_tokenizer();
  if (!choice_.from_scratch) {
    if (!has_weights(choice_.folder)) {
      throw InputError(
          "{} holds no weights: download them with riata-fetch, or start from random "
          "ones with --from-scratch",
          choice_.folder.string());
    }
    stored_ = list_model(choice_.folder);
  }
  if (choice_.adapter || choice_.lora.any()) {
    if (!stored_) throw InputError("LoRA adapts trained weights; leave out --from-scratch");
    adapter_.emplace(choice_);
  }
  if (!build()) {
    config_.untie_head();
    if (!build())
      throw InputError("{} stores copies of a tied tensor that differ", choice_.folder.string());
  }
  if (adapter_) side_files_["adapter_config.json"] = adapter_->config(model_, choice_.name);
  warn_of_losses();
}

void SourceModel::warn_of_losses() const {
  if (!stored_) return;
  std::set<std::string_view> used;
  int64_t new_rows = 0;
  for (const auto& [part, tensor] : tensors_) {
    used.insert(tensor->name);
    if (part->by_token) new_rows = std::max(new_rows, part->shape[0] - tensor->shape[0]);
  }
  std::vector<std::string> unused;
  for (const StoredTensor& tensor : stored_->tensors()) {
    if (used.contains(tensor.name) || aliases_.contains(tensor.name) || is_obsolete_buffer(tensor))
      continue;
    unused.push_back(tensor.name);
  }
  if (!unused.empty()) {
    log::loss("{} of the model's {} tensors go unused, since its config has no place for them: {}",
              unused.size(), stored_->tensors().size(), abridge(unused, 4));
  }
  if (has_new_tokenizer_) {
    log::loss(
        "the tokenizer isn't the model's own: the embeddings have {} rows, of which {} start "
        "fresh, and a row that is kept may stand for another token",
        model_.vocab_size, new_rows);
  }
}

void SourceModel::adopt_tokenizer() {
  has_new_tokenizer_ =
      !fs::exists(choice_.folder / "tokenizer.json") ||
      tokenizer_fingerprint(choice_.folder) != tokenizer_fingerprint(tokenizer_folder());
  // Frozen embeddings can't learn another vocabulary, so with LoRA the model stays as it is.
  if (choice_.adapter || choice_.lora.any()) has_new_tokenizer_ = false;
  if (!has_new_tokenizer_) return;
  const Tokenizer tokenizer(tokenizer_folder());
  config_.adopt(tokenizer);
  side_files_["config.json"] = config_.dump();
  if (const auto file = side_files_.find("generation_config.json"); file != side_files_.end()) {
    Json generation = parse_json(file->second, (choice_.folder / file->first).string());
    set_special_ids(generation, tokenizer);
    file->second = generation.dump(2) + "\n";
  }
}

bool SourceModel::build() {
  tensors_.clear();
  aliases_.clear();
  model_ = build_model(config_, adapter_ ? std::optional(adapter_->lora()) : std::nullopt);
  bool ties_hold = true;
  for (const auto& weight : model_.weights) {
    for (const Part& part : weight->parts) {
      if (!part.is_lora && stored_) {
        ties_hold = match(part, *stored_, choice_.folder) && ties_hold;
      } else if (adapter_ && adapter_->stored() != nullptr) {
        match(part, *adapter_->stored(), choice_.adapter.value());
      }
    }
  }
  return ties_hold;
}

bool SourceModel::match(const Part& part, const Catalog& catalog, const fs::path& folder) {
  for (const std::string& name : possible_names(part, model_.optional_prefix)) {
    const StoredTensor* tensor = catalog.find(name);
    if (tensor == nullptr) continue;
    Shape shape = tensor->shape;
    if (part.by_token && has_new_tokenizer_ && !shape.empty()) shape[0] = part.shape[0];
    if (shape != part.shape) {
      throw InputError(
          "{}: {} has shape {}, but the config makes it {}; use the config that came "
          "with these weights",
          folder.string(), name, tensor->shape, part.shape);
    }
    if (!is_convertible(tensor->dtype)) {
      throw InputError("{}: {} is {}; Riata takes only unquantised weights", folder.string(), name,
                       name_of(tensor->dtype));
    }
    const StoredTensor* first = tensors_.emplace(&part, tensor).first->second;
    if (first == tensor) continue;
    if (!look_alike(*first, *tensor)) return false;
    aliases_[name] = first->name;
  }
  if (!tensors_.contains(&part)) {
    throw InputError(
        "{} has no tensor {}, which the config calls for; use the config that came "
        "with these weights",
        folder.string(), part.name);
  }
  return true;
}

// Compares both ends and the middle, so that no rank has to read all of a large table.
bool SourceModel::look_alike(const StoredTensor& a, const StoredTensor& b) {
  const int64_t count = std::min<int64_t>(a.count(), 1 << 14);
  const auto sample = [&](const StoredTensor& tensor, int64_t first) {
    std::vector<float> values(count);
    reader_.read(tensor, first, count, DType::kF32, values.data());
    return hash_bytes(values.data(), values.size() * sizeof(float));
  };
  const int64_t last = a.count() - count;
  return a.shape == b.shape &&
         std::ranges::all_of(std::array<int64_t, 3>{0, last / 2, last},
                             [&](int64_t first) { return sample(a, first) == sample(b, first); });
}

const std::string& SourceModel::stored_name(const Part& part) const {
  const auto found = tensors_.find(&part);
  return found == tensors_.end() ? part.name : found->second->name;
}

void SourceModel::read(const Part& part, int64_t first, int64_t count, float* out) {
  int64_t known = 0;
  if (const auto found = tensors_.find(&part); found != tensors_.end()) {
    // A table that has grown keeps its old rows, and draws new ones.
    known = std::clamp<int64_t>(found->second->count() - first, 0, count);
    if (known > 0) reader_.read(*found->second, first, known, DType::kF32, out);
  }
  initialize(part, choice_.seed, first + known, count - known, out + known);
}

Settings SourceModel::fingerprint() const {
  Settings settings{{"the model's config", to_hex(hash_text(config_.dump()))},
                    {kWeightsSetting, stored_ ? fingerprint_weights(*stored_) : "random"},
                    {"the adapter", "unset"}};
  if (adapter_ && adapter_->stored() != nullptr) {
    settings["the adapter"] = fingerprint_weights(*adapter_->stored());
  }
  return settings;
}

CheckpointInfo SourceModel::export_info() const {
  CheckpointInfo info;
  if (stored_) info.base = describe_base_model(choice_.name, choice_.folder, *stored_);
  if (adapter_) return info;
  info.aliases = aliases_;
  for (const auto& [part, tensor] : tensors_) info.export_dtypes[tensor->name] = tensor->dtype;
  return info;
}

}  // namespace riata
