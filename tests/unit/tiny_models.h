// Small models of every family, and what it takes to run them on one rank of an imagined mesh.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>

#include "engine/engine.h"

namespace riata {

inline Json tiny_config(const std::string& family, int layers, int width, int vocabulary = 500) {
  Json config{{"model_type", family}, {"vocab_size", vocabulary}, {"num_key_value_heads", 2},
              {"d_kv", width / 4},    {"head_dim", width / 4},    {"pad_token_id", 1},
              {"sliding_window", 24}};
  for (const char* key : {"n_layer", "n_layers", "num_layers", "num_hidden_layers"})
    config[key] = layers;
  for (const char* key : {"n_embd", "emb_dim", "d_model", "hidden_size"}) config[key] = width;
  for (const char* key : {"n_head", "n_heads", "num_heads", "num_attention_heads"}) config[key] = 4;
  for (const char* key : {"d_ff", "intermediate_size"}) config[key] = 3 * width;
  for (const char* key : {"moe_intermediate_size", "shared_expert_intermediate_size"})
    config[key] = width;
  config.update({{"num_experts", 12}, {"num_experts_per_tok", 2}});
  return config;
}

inline const std::vector<std::string> kFamilies{
    "gpt2",    "llama",    "mistral", "qwen2",     "qwen3",      "gemma2", "gemma3_text",
    "phi3",    "olmo3",    "smollm3", "granite",   "ministral3", "t5",     "bert",
    "roberta", "flaubert", "mixtral", "qwen2_moe", "qwen3_moe",  "olmoe",  "gpt_oss"};

// Every `stride`-th row has a label. An encoder beside the decoder reads as many tokens.
inline Batch tiny_batch(const Model& model, const std::vector<int64_t>& lengths, int stride = 1) {
  if (lengths.empty()) return {};
  const Sequences rows = make_sequences(lengths, std::vector<uint64_t>(lengths.size()), at::kCPU);
  const Tokens tokens{rows, rows.position.add(5), rows.position};
  std::vector<int64_t> labelled;
  for (int64_t row = 0; row < rows.rows(); row += stride) labelled.push_back(row);
  const at::Tensor label_rows = host_tensor(labelled, at::kCPU);
  return {
      tokens,
      model.first_decoder_unit > 0 ? tokens : Tokens(),
      label_rows,
      {label_rows.remainder(100), host_tensor(std::vector<float>(labelled.size(), 1), at::kCPU)}};
}

// Notes what it was asked to move. It gathers only counts, as if all ranks had this one's.
class Recorder final : public Collectives {
 public:
  // As every member must see it.
  struct Call {
    std::vector<int> members;
    Collective::Kind kind;
    int64_t elements;  // 0 if the members needn't agree on them
    at::ScalarType type;
    int sender = -1;

    bool operator==(const Call&) const = default;
  };
  using Calls = std::deque<Call>;

  Recorder(int place, const MeshShape& shape, MeshAxis axis, Calls& calls)
      : Collectives(shape.coordinate(place, axis), shape.size(axis)), axis_(axis), calls_(&calls) {
    for (int i = 0; i < size(); ++i)
      members_.push_back(shape.group(place, axis) + i * shape.stride(axis));
  }
  void synchronize() override {}

 protected:
  Finish start(const Collective& collective) override {
    const auto& [kind, whole, shard, sent, received] = collective;
    Call call{members_, kind, sent.empty() ? whole.numel() : 0, whole.scalar_type()};
    for (int peer = 0; axis_ == MeshAxis::kPipeline && peer < std::ssize(sent); ++peer) {
      if (sent[peer] + received[peer] == 0) continue;
      call.members = {members_[std::min(peer, rank())], members_[std::max(peer, rank())]};
      call.elements = sent[peer] + received[peer];
      if (sent[peer] != received[peer]) call.sender = sent[peer] > 0 ? rank() : peer;
    }
    if (axis_ != MeshAxis::kPipeline || call.elements > 0) calls_->push_back(call);
    if (collective.kind == Collective::Kind::kAllGather &&
        collective.whole.scalar_type() == at::kDouble)
      collective.whole.view({size(), -1}).copy_(collective.shard);
    return [] {};
  }

 private:
  MeshAxis axis_;
  Calls* calls_;
  std::vector<int> members_;
};

inline Mesh recording_mesh(int place, const MeshShape& shape, Recorder::Calls& calls) {
  Mesh mesh;
  mesh.shape = shape;
  mesh.place = place;
  for (const MeshAxis axis : kMeshAxes) {
    mesh.groups.at(static_cast<size_t>(axis)) =
        std::make_unique<Recorder>(place, shape, axis, calls);
  }
  return mesh;
}

}  // namespace riata
