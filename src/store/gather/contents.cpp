#include "store/gather/contents.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "model/facts.h"
#include "store/gather/base_model.h"
#include "store/gather/config.h"
#include "store/gather/lora.h"
#include "store/gather/names.h"
#include "store/gather/ties.h"
#include "store/lora_config.h"

namespace riata {
namespace {

std::optional<DType> chosen_dtype(const GatherOptions& options) {
  const std::string& name = options.dtype;
  if (name == "fp32") return DType::kF32;
  if (name == "bf16") return DType::kBF16;
  if (name == "fp16") return DType::kF16;
  return dtype_from_torch(name);
}

std::vector<std::string> names_of(const std::vector<StoredTensor>& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) names.push_back(tensor.name);
  return names;
}

// Whether `tensor` is `original`, perhaps rounded to 16 bits when it was loaded for training.
bool is_unchanged(const StoredTensor& tensor, const StoredTensor& original) {
  PieceReader reader;
  return std::ranges::any_of(std::array{DType::kF16, DType::kBF16}, [&](DType dtype) {
    std::vector<uint16_t> now(tensor.count());
    std::vector<uint16_t> before(tensor.count());
    reader.read(tensor, 0, tensor.count(), dtype, now.data());
    reader.read(original, 0, tensor.count(), dtype, before.data());
    return now == before;
  });
}

class ContentsBuilder {
 public:
  ContentsBuilder(const GatherOptions& options, const Source& source)
      : options_(options), source_(source), weights_(source.weights) {
    if (weights_.empty()) throw InputError("{} holds no weights", source.files->describe());
    if (!source.run) remove_wrappers(weights_);
    lora_ = find_lora(weights_);
    contents_.is_adapter = lora_ && !options.merge;
    const bool passes_through =
        source.run && source.run->base && !source.run->base->tensors.empty();
    starts_from_base_ = lora_ && !lora_->holds_base_model();
    base_ =
        open_base(options, source, (passes_through || starts_from_base_) && !contents_.is_adapter);
    contents_.base_folder = base_.folder;
    contents_.side_files = choose_side_files(options, source, base_);
    config_ = read_config(contents_.side_files, "config.json");
  }

  Contents contents() {
    if (lora_) {
      weights_.clear();
      for (const auto& weight : lora_->weights) weights_.push_back(weight.tensor);
    } else if (options_.merge) {
      log::warning("the checkpoint holds no LoRA tensors, so there is nothing to merge");
    }
    if (lora_ || !source_.run) align_with_base();
    if (source_.has_own_names && !lora_) require_models_names();
    if (contents_.is_adapter) {
      add_adapter();
    } else {
      add_model();
    }
    return std::move(contents_);
  }

 private:
  [[nodiscard]] std::string aligned(const std::string& name) const {
    if (starts_from_base_) {
      for (const std::string& stored :
           names_in_files(facts_of(setting<std::string>(config_, "model_type", "")), name)) {
        if (base_.weights.find(stored) != nullptr) return stored;
      }
    }
    return name.substr(alignment_.drop_from_checkpoint.size());
  }

  [[nodiscard]] std::vector<std::string> target_weights() const {
    std::vector<std::string> names;
    if (!lora_) return names;
    for (const auto& [module, target] : lora_->targets)
      if (!wraps_experts(module)) names.push_back(aligned(module + ".weight"));
    return names;
  }

  void align_with_base() {
    std::vector<std::string> names = target_weights();
    for (const StoredTensor& tensor : weights_) names.push_back(aligned(tensor.name));
    if (names.empty()) return;
    alignment_ = align_names(names, base_.weights);
    for (StoredTensor& tensor : weights_) tensor.name = aligned(tensor.name);
    Catalog renamed;
    for (StoredTensor tensor : base_.weights.tensors()) {
      tensor.name.insert(0, alignment_.add_to_base);
      renamed.add(std::move(tensor));
    }
    base_.weights = std::move(renamed);
    if (base_.weights.tensors().empty() || std::ranges::any_of(names, [&](const auto& name) {
          return base_.weights.find(aligned(name)) != nullptr;
        })) {
      return;
    }
    log::warning("{} has none of the checkpoint's tensors, such as {}; is it the right --model?",
                 base_.name, names.front());
  }

  // A folder with only a config has no names to compare with, but no model has DeepSpeed's.
  void require_models_names() const {
    std::vector<std::string> strange;
    for (const std::string& name : names_of(weights_)) {
      const bool is_strange = base_.weights.tensors().empty()
                                  ? std::isdigit(static_cast<unsigned char>(name[0])) != 0 ||
                                        name.find("deepspeed_") != name.npos
                                  : base_.weights.find(name) == nullptr && name != "lm_head.weight";
      if (is_strange) strange.push_back(name);
    }
    if (strange.empty() || base_.name.empty()) return;
    throw InputError(
        "{} has no tensors named {}. Give --rename a file of rules, such as \"{{n}}.* -> "
        "model.layers.{{n-1}}.*\"; --list shows every name",
        base_.name, abridge(strange, 40));
  }

  void add_outputs(const std::vector<StoredTensor>& tensors) {
    const std::optional<DType> chosen = chosen_dtype(options_);
    for (const StoredTensor& tensor : tensors) {
      const auto recorded = dtypes_.find(tensor.name);
      const DType usual = recorded == dtypes_.end() ? tensor.dtype : recorded->second;
      const DType dtype = is_convertible(tensor.dtype) ? chosen.value_or(usual) : tensor.dtype;
      contents_.tensors.push_back({tensor, dtype});
    }
  }

  [[nodiscard]] Json adapter_config() const {
    std::vector<std::string> modules;
    for (const std::string& name :
         names_of(lora_->holds_base_model() ? weights_ : base_.weights.tensors())) {
      if (name.ends_with(".weight")) modules.push_back(name.substr(0, name.rfind('.')));
    }
    Json config = read_config(contents_.side_files, "adapter_config.json");
    complete_adapter_config(config, *lora_, options_.lora_alpha, config_, modules);
    if (!base_.name.empty()) config["base_model_name_or_path"] = base_.name;
    return config;
  }

  void add_adapter() {
    const Json config = adapter_config();
    add_outputs(adapter_tensors(*lora_, config));
    warn_of_weights_outside_adapter();
    // With a config.json beside it, transformers would take the adapter for a whole model.
    std::erase_if(contents_.side_files, [&](const auto& file) {
      return !is_tokenizer_file(file.first) &&
             !(source_.run &&
               (file.first == "generation_config.json" || file.first == kClassifierFile));
    });
    contents_.side_files["adapter_config.json"] = dump_config(config);
  }

  // Comparing the vectors is cheap, and shows trained norms and biases, or the wrong base.
  void warn_of_weights_outside_adapter() const {
    std::set<std::pair<FileId, uint64_t>> written;
    for (const OutputTensor& output : contents_.tensors) {
      for (const Piece& piece : output.source.pieces) written.emplace(piece.file, piece.offset);
    }
    std::vector<std::string> changed;
    for (const StoredTensor& tensor : weights_) {
      const StoredTensor* original = base_.weights.find(tensor.name);
      if (original == nullptr || tensor.pieces.empty() || !is_convertible(tensor.dtype) ||
          !is_convertible(original->dtype) ||
          written.contains({tensor.pieces[0].file, tensor.pieces[0].offset})) {
        continue;
      }
      if (tensor.shape != original->shape ||
          (tensor.shape.size() == 1 && !is_unchanged(tensor, *original))) {
        changed.push_back(tensor.name);
      }
    }
    if (changed.empty()) return;
    log::loss("the adapter doesn't hold {}, which differ from those of {}; --merge keeps them",
              abridge(changed, 4), base_.name);
  }

  void add_model() {
    const Json original = config_;
    std::vector<std::string> changed = target_weights();
    if (lora_ && lora_->holds_base_model()) {
      for (const auto& weight : lora_->weights) {
        if (weight.trained) changed.push_back(aligned(weight.tensor.name));
      }
    } else if (lora_) {
      std::ranges::copy(names_of(weights_), std::back_inserter(changed));
      start_from_base(changed);
      changed.clear();
    } else if (source_.run) {
      pass_through();
    }
    untie_if_changed(weights_, changed, config_);
    if (!source_.run) {
      drop_tied_copies(weights_, base_.weights, config_);
      check_shapes();
      complete_from_base();
    }
    add_outputs(weights_);
    if (lora_) attach_updates();
    contents_.side_files.erase("adapter_config.json");

    if (!contents_.side_files.contains("config.json")) {
      log::warning("the output has no config or tokenizer; give --model to copy the base model's");
      return;
    }
    if (!source_.run || !source_.run->base || chosen_dtype(options_)) record_dtype();
    if (config_ != original) contents_.side_files["config.json"] = dump_config(config_);
  }

  void pass_through() {
    if (!source_.run->base) return;
    for (const std::string& name : source_.run->base->tensors) {
      weights_.push_back(base_.weights.at(name));
    }
  }

  // The checkpoint holds only an adapter, and the few weights that were trained with it.
  void start_from_base(const std::vector<std::string>& changed) {
    if (base_.weights.tensors().empty()) {
      throw InputError(
          "the checkpoint holds only an adapter, so --merge needs the base model's weights; name "
          "it with --model");
    }
    std::vector<StoredTensor> trained = std::exchange(weights_, base_.weights.tensors());
    std::erase_if(weights_, is_obsolete_buffer);
    if (contents_.side_files.erase(kClassifierFile) > 0)
      std::erase_if(weights_, [](const auto& tensor) { return is_of_language_head(tensor.name); });
    if (std::ranges::any_of(weights_,
                            [](const auto& tensor) { return tensor.quantized != nullptr; }))
      config_.erase("quantization_config");
    untie_if_changed(weights_, changed, config_);
    for (StoredTensor& tensor : trained) {
      const auto old = std::ranges::find(weights_, tensor.name, &StoredTensor::name);
      if (source_.run)
        dtypes_[tensor.name] = (old == weights_.end() ? weights_.front() : *old).dtype;
      (old == weights_.end() ? weights_.emplace_back() : *old) = std::move(tensor);
    }
  }

  // Tokens may have been added for training. Any other difference means the wrong base model.
  void check_shapes() {
    if (source_.side_files.contains("config.json")) return;
    const auto vocabulary = setting<int64_t>(config_, "vocab_size", 0);
    for (const StoredTensor& tensor : weights_) {
      const StoredTensor* original = base_.weights.find(tensor.name);
      if (original == nullptr || original->shape == tensor.shape) continue;
      Shape resized = original->shape;
      if (!resized.empty() && !tensor.shape.empty() && resized[0] == vocabulary) {
        resized[0] = tensor.shape[0];
      }
      if (resized != tensor.shape) {
        throw InputError(
            "{} is [{}] in the checkpoint but [{}] in {}; give --model the right base model, or a "
            "folder with only the trained model's config and tokenizer",
            tensor.name, fmt::join(tensor.shape, ", "), fmt::join(original->shape, ", "),
            base_.name);
      }
      if (config_["vocab_size"] == resized[0]) continue;
      log::warning(
          "the vocabulary has {} tokens, not {}; if the base model's tokenizer lacks some, give "
          "--tokenizer",
          resized[0], vocabulary);
      config_["vocab_size"] = resized[0];
    }
  }

  // Frozen weights may have been left out. But where the names differ from the base model's, as
  // with fused experts, its tensors would be stale copies of trained ones.
  void complete_from_base() {
    std::set<std::string> held;
    bool names_agree = true;
    for (const StoredTensor& tensor : weights_) {
      held.insert(tensor.name);
      const StoredTensor* original = base_.weights.find(tensor.name);
      names_agree = names_agree && (original != nullptr || tensor.name == "lm_head.weight");
    }
    std::vector<std::string> added;
    for (const StoredTensor& tensor : base_.weights.tensors()) {
      if (!names_agree || held.contains(tensor.name) || is_obsolete_buffer(tensor)) continue;
      weights_.push_back(tensor);
      added.push_back(tensor.name);
    }
    if (added.empty()) return;
    log::loss("the checkpoint lacks {}, so they are taken from {}", abridge(added, 4), base_.name);
  }

  // transformers 5 loads a model in the type that its config names.
  void record_dtype() {
    std::map<DType, int64_t> elements;
    for (const OutputTensor& output : contents_.tensors)
      elements[output.dtype] += output.source.count();
    const DType most =
        std::ranges::max_element(elements, {}, [](auto entry) { return entry.second; })->first;
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (is_convertible(most) && config_.contains(key)) config_[key] = torch_name_of(most);
    }
  }

  void attach_updates() {
    const Json config = adapter_config();
    std::map<std::string_view, OutputTensor*> outputs;
    for (OutputTensor& output : contents_.tensors) outputs[output.source.name] = &output;
    const auto find = [&](const std::string& name) -> const StoredTensor* {
      const auto found = outputs.find(aligned(name));
      return found == outputs.end() ? nullptr : &found->second->source;
    };
    for (const auto& [module, target] : lora_->targets) {
      if (wraps_experts(module)) {
        for (auto& [name, update] : expert_updates(*lora_, module, find, config, config_))
          outputs.at(aligned(name))->update = std::move(update);
        continue;
      }
      const auto output = outputs.find(aligned(module + ".weight"));
      if (output == outputs.end()) {
        throw InputError("the adapter changes {}, which {} doesn't have; check --model", module,
                         base_.name);
      }
      output->second->update = lora_update(*lora_, module, output->second->source, config, config_);
    }
    for (const auto& [table, values] : lora_->trained_rows)
      attach_rows(table, {values, trained_tokens(config, table, values.shape)});
    check_lora_config(
        config, lora_->holds_base_model() ? LoraUse::kMergeIntoOwnWeights : LoraUse::kMergeIntoBase,
        "adapter_config.json");
  }

  // A stored copy of a tied table gets them too.
  void attach_rows(const std::string& table, const TrainedRows& rows) {
    const std::string name = aligned(table + ".weight");
    const auto own = std::ranges::find(weights_, name, &StoredTensor::name);
    const int64_t stored = own != weights_.end() && own->shape.size() == 2 ? own->shape[0] : 0;
    const int64_t added =
        std::ranges::count_if(rows.tokens, [&](int64_t token) { return token >= stored; });
    if (stored == 0 || own->shape[1] != rows.values.shape[1] ||
        std::ranges::max(rows.tokens) >= stored + added) {
      throw InputError(
          "the adapter has trained rows of {} that don't fit that table in {}; check --model",
          table, base_.name);
    }
    const bool is_tied =
        lora_->trained_rows.size() == 1 && setting(config_, "tie_word_embeddings", false);
    for (OutputTensor& output : contents_.tensors) {
      if (output.source.name != name &&
          !(is_tied && output.source.name.ends_with("lm_head.weight")))
        continue;
      output.rows = rows;
      output.shape[0] += added;
    }
    if (added > 0)
      (config_.contains("text_config") ? config_["text_config"] : config_)["vocab_size"] =
          stored + added;
  }

  const GatherOptions& options_;
  const Source& source_;
  std::vector<StoredTensor> weights_;  // Under the names to write.
  std::optional<LoraCheckpoint> lora_;
  bool starts_from_base_ = false;
  Base base_;
  std::map<std::string, DType> dtypes_ = source_.export_dtypes;
  Alignment alignment_;
  Json config_;
  Contents contents_;
};

}  // namespace

Contents choose_contents(const GatherOptions& options, const Source& source) {
  try {
    return ContentsBuilder(options, source).contents();
  } catch (const Json::exception& error) {
    throw InputError("config.json or adapter_config.json has a value of the wrong type: {}",
                     error.what());
  }
}

}  // namespace riata
