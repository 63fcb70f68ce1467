#include "store/gather/ties.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "model/facts.h"
#include "store/gather/config.h"
#include "store/gather/names.h"
#include "store/reader.h"

namespace riata {
namespace {

constexpr int64_t kCompareElements = 1 << 18;
constexpr const char* kHead = "lm_head.weight";

bool is_embedding(std::string_view name) {
  const std::vector<std::string> parts = split_name(name);
  return parts.size() >= 2 && parts.back() == "weight" &&
         std::ranges::count(kTokenTables, parts[parts.size() - 2]) > 0;
}

bool same_values(const StoredTensor& one, const StoredTensor& other) {
  if (one.dtype != other.dtype) return false;
  const auto same_place = [](const Piece& a, const Piece& b) {
    return a.file == b.file && a.offset == b.offset && a.axes.empty() && b.axes.empty();
  };
  if (one.files == other.files && std::ranges::equal(one.pieces, other.pieces, same_place)) {
    return true;
  }
  PieceReader reader;
  std::string first(kCompareElements * size_of(one.dtype), '\0');
  std::string second = first;
  for (int64_t at = 0; at < one.count(); at += kCompareElements) {
    const int64_t count = std::min(kCompareElements, one.count() - at);
    reader.read(one, at, count, one.dtype, first.data());
    reader.read(other, at, count, one.dtype, second.data());
    if (first != second) return false;
  }
  return true;
}

}  // namespace

void drop_tied_copies(std::vector<StoredTensor>& weights, const Catalog& base, Json& config) {
  const bool has_base = !base.tensors().empty();
  if (!setting(config, "tie_word_embeddings", has_base)) return;
  const auto left_out = [&](const std::string& name) {
    return has_base ? base.find(name) == nullptr : name.ends_with(kHead);
  };
  std::vector<StoredTensor> embeddings;
  std::ranges::copy_if(weights, std::back_inserter(embeddings), [&](const StoredTensor& tensor) {
    return is_embedding(tensor.name) && !left_out(tensor.name);
  });
  std::erase_if(weights, [&](const StoredTensor& tensor) {
    if (!left_out(tensor.name)) return false;
    bool has_twin = false;
    for (const StoredTensor& embedding : embeddings) {
      if (embedding.shape != tensor.shape) continue;
      if (same_values(embedding, tensor)) return true;
      has_twin = true;
    }
    // In T5 the setting also scales the decoder's output, so there it must stay.
    if (has_twin && tensor.name.ends_with(kHead) && !setting(config, "is_encoder_decoder", false)) {
      log::warning("{} has come apart from the embedding, so the written model doesn't tie them",
                   tensor.name);
      config["tie_word_embeddings"] = false;
    }
    return false;
  });
}

void untie_if_changed(std::vector<StoredTensor>& weights, const std::vector<std::string>& changed,
                      Json& config) {
  const bool touched = std::ranges::any_of(
      changed, [](const std::string& name) { return name.ends_with(kHead) || is_embedding(name); });
  const auto embedding = std::ranges::find_if(weights, is_embedding, &StoredTensor::name);
  if (!touched || embedding == weights.end()) return;
  const auto head = std::ranges::find_if(
      weights, [](const std::string& name) { return name.ends_with(kHead); }, &StoredTensor::name);
  const bool has_head = head != weights.end();
  if (!setting(config, "tie_word_embeddings", !has_head || same_values(*embedding, *head))) return;

  const auto classes = setting<std::vector<std::string>>(config, "architectures", {""});
  const bool is_decoder = classes.empty() || classes[0].empty() ||
                          classes[0].ends_with("ForCausalLM") ||
                          classes[0].ends_with("LMHeadModel") ||
                          facts_of(setting<std::string>(config, "model_type", "")).is_multimodal;
  if (!is_decoder || setting(config, "is_encoder_decoder", false)) {
    throw InputError(
        "the adapter changes an embedding that this model ties to other layers, which --merge "
        "supports only for causal language models; write the adapter instead");
  }
  log::info("the adapter changes the embedding or the output layer, so they are no longer tied");
  config["tie_word_embeddings"] = false;
  if (config.contains("text_config")) config["text_config"]["tie_word_embeddings"] = false;
  if (has_head) return;
  StoredTensor copy = *embedding;
  copy.name = kHead;
  weights.push_back(std::move(copy));
}

}  // namespace riata
