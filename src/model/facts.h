// What steps without LibTorch must know of the families. Any room may include this header.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace riata {

enum class Architecture : uint8_t { kDecoder, kEncoder, kEncoderDecoder };

struct FamilyFacts {
  std::string_view model_type;
  Architecture architecture = Architecture::kDecoder;
  bool counts_from_padding = false;     // its first position is one past the padding's id
  bool has_relative_positions = false;  // so its config's length is only the one it was trained on
  bool has_transposed_weights = false;  // [inputs, outputs]
  bool is_multimodal = false;           // a text model with other towers beside it
  bool has_transposed_experts = false;
  std::string_view mlp_in_files;      // what they may call that module instead
  bool may_keep_tower_names = false;  // in files, though it has been parted from the other towers

  [[nodiscard]] int64_t first_position(int64_t padding_id) const {
    return counts_from_padding ? padding_id + 1 : 0;
  }
};

// A plain decoder needs no row. Preprocessing and gathering take more families than training does.
inline FamilyFacts facts_of(std::string_view model_type) {
  using enum Architecture;
  constexpr FamilyFacts kRows[] = {
      {"bert", kEncoder},
      {"distilbert", kEncoder},
      {"flaubert", kEncoder},
      {"roberta", kEncoder, /*counts_from_padding=*/true},
      {"xlm-roberta", kEncoder, /*counts_from_padding=*/true},
      {"camembert", kEncoder, /*counts_from_padding=*/true},
      {.model_type = "t5", .architecture = kEncoderDecoder, .has_relative_positions = true},
      {.model_type = "mt5", .architecture = kEncoderDecoder, .has_relative_positions = true},
      {.model_type = "gemma3", .is_multimodal = true},
      {.model_type = "gemma4", .is_multimodal = true},
      {.model_type = "mistral3", .is_multimodal = true},
      {.model_type = "qwen2_vl", .is_multimodal = true},
      {.model_type = "qwen2_5_vl", .is_multimodal = true},
      {.model_type = "qwen3_vl", .is_multimodal = true},
      {.model_type = "qwen3_5", .is_multimodal = true},
      {.model_type = "qwen3_5_moe", .is_multimodal = true},
      {.model_type = "qwen3_5_text", .may_keep_tower_names = true},
      {.model_type = "qwen3_5_moe_text", .may_keep_tower_names = true},
      {.model_type = "gpt_oss", .has_transposed_experts = true},
      {.model_type = "mixtral", .mlp_in_files = "block_sparse_moe"},
      {.model_type = "gpt2", .has_transposed_weights = true},
      {.model_type = "openai-gpt", .has_transposed_weights = true},
      {.model_type = "imagegpt", .has_transposed_weights = true},
      {.model_type = "decision_transformer", .has_transposed_weights = true},
  };
  const auto* row = std::ranges::find(kRows, model_type, &FamilyFacts::model_type);
  return row != std::end(kRows) ? *row : FamilyFacts{};
}

// Where transformers has the text model of a multimodal one.
inline constexpr std::string_view kTextTower = "model.language_model.";

// What files may call a tensor instead. transformers renames them as it loads.
inline std::vector<std::string> names_in_files(const FamilyFacts& family, std::string name) {
  if (const size_t at = name.find(".mlp."); !family.mlp_in_files.empty() && at != std::string::npos)
    return {name.replace(at + 1, 3, family.mlp_in_files)};
  if (family.may_keep_tower_names && name.starts_with("model."))
    return {std::string(kTextTower) + name.substr(name.find('.') + 1)};
  if (!family.is_multimodal) return {};
  if (!name.starts_with(kTextTower)) return {"language_model." + name};
  const std::string rest = name.substr(kTextTower.size());
  return {"language_model.model." + rest, "language_model." + rest, "model." + rest};
}

inline bool is_of_other_tower(std::string_view name) {
  if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
  constexpr std::array<std::string_view, 6> kTowers{
      "visual",      "vision_tower", "multi_modal_projector",
      "audio_tower", "embed_vision", "embed_audio"};
  return std::ranges::count(kTowers, name.substr(0, name.find('.'))) > 0;
}

// Qwen's extra block for speculative decoding, which transformers doesn't load either.
inline bool is_of_draft_head(std::string_view name) { return name.starts_with("mtp."); }

// transformers 5 stacks a layer's experts in these. Files may instead have tensors for each expert,
// such as "experts.3.up_proj.weight", which are its runs of rows, under one name or the other.
struct ExpertStack {
  std::string_view name;
  std::vector<std::array<std::string_view, 2>> singles;
};
inline std::array<ExpertStack, 2> expert_stacks() {
  return {{{"gate_up_proj", {{"gate_proj", "w1"}, {"up_proj", "w3"}}},
           {"down_proj", {{"down_proj", "w2"}}}}};
}

// What the families call their table of tokens.
inline constexpr std::array<std::string_view, 6> kTokenTables{
    "wte", "embed_tokens", "word_embeddings", "shared", "embed_in", "embeddings"};

// These take a class of transformers, as config.json names it.
inline constexpr std::string_view kClassifierEnding = "ForSequenceClassification";
inline bool is_classifier(std::string_view architecture) {
  return architecture.ends_with(kClassifierEnding);
}

// Refuses one whose head the task would drop.
inline void require_head(std::string_view architecture, bool may_classify) {
  if (is_classifier(architecture)) {
    if (may_classify) return;
    throw InputError(
        "the model is a {}, whose classifier's head only --task classify uses; for another task, "
        "give --model the language model that it was made from",
        architecture);
  }
  for (const std::string_view head : {"Classification", "QuestionAnswering", "MultipleChoice",
                                      "NextSentencePrediction", "Reward"}) {
    if (architecture.find(head) == std::string_view::npos) continue;
    throw InputError(
        "the model is a {}, and no task trains that head; give --model the language model that it "
        "was made from",
        architecture);
  }
}

// Whether a classifier has no place for this tensor of a language model's.
inline bool is_of_language_head(std::string_view name) {
  return name.starts_with("lm_head.") || name.starts_with("cls.") || name.starts_with("vocab_") ||
         name.starts_with("roberta.pooler.");
}

// In an adapter's folder: what its classifier changes in the base model's config.
inline constexpr const char* kClassifierFile = "classifier_config.json";

}  // namespace riata
