// A model is a list of units. It knows nothing of ranks or shards, and holds no values: the engine
// points its weights at memory while a unit runs.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.h"
#include "model/batch.h"
#include "model/config.h"
#include "model/facts.h"
#include "ops/attention.h"
#include "store/lora_config.h"

namespace riata {

// New values are normally distributed, or with `bound` evenly within it.
struct Initializer {
  double mean = 0;
  double deviation = 0;
  double bound = 0;
  int64_t zero_row = -1;
  bool is_log = false;  // of such a value
};

// A tensor as transformers or PEFT stores it.
struct Part {
  std::string name;
  std::vector<int64_t> shape;
  Initializer initializer;
  std::vector<std::string> tied_names;  // other names of the same tensor
  bool by_token = false;                // it has a row for each token, so a tokenizer may resize it
  bool is_lora = false;
  bool is_saved = false;  // one of the model's own that LoRA trains whole
  // The table whose stored values it starts from, if it has none: all of them, or the rows
  // `tokens`.
  const Part* origin = nullptr;
  std::vector<int64_t> tokens;
  bool is_magnitude = false;  // DoRA's, which starts as the norms of the outputs of `origin`
  bool is_nf4 = false;
  // A classifier's head may be missing from the files, and its last layer have other classes there.
  enum class Place : uint8_t { kBody, kHead, kClasses } place = Place::kBody;
};

// One or more parts, stacked, so that they make one matmul.
struct Weight : Parameter {
  std::vector<int64_t> shape;  // with the padding
  std::vector<Part> parts;
  bool decays = false;
  bool by_expert = false;    // along its first dimension, which ranks may divide
  bool is_constant = false;  // a buffer to transformers, and here a weight whose gradient is zero

  at::Tensor
      blocks;  // what the engine holds of one in NF4; `value` then lasts only while a unit runs

  [[nodiscard]] bool is_nf4() const { return parts.front().is_nf4; }
  // The elements of a buffer that hold so many of its own.
  [[nodiscard]] int64_t held(int64_t elements) const;
  // Without the padding.
  [[nodiscard]] int64_t parameters() const;
};

// The rows that a part by token is stored with. A GPU's fast matmuls need aligned sizes.
constexpr int64_t padded_vocabulary(int64_t tokens) { return round_up(tokens, 64); }

// What passes from unit to unit.
struct Activations {
  const Sequences* rows = nullptr;  // those of `hidden`
  Value hidden;
  std::vector<Rotation> rotations;  // one for each of the model's rotary embeddings
  Value position_bias;
  Value encoded;            // the encoder's output, for the decoder
  Value layer_inputs;       // from the embedding: some columns for each block
  std::vector<Value> lent;  // keys and values that later blocks attend to in place of their own
  double grad_scale = 0;    // what the loss is multiplied by in the backward pass
  // The last unit gives the loss, summed over the labels; or for a batch that has no labels, the
  // logits of its label rows.
  at::Tensor loss;
  at::Tensor logits;
};

struct Block;

struct Unit {
  using Forward = std::function<void(Context&, const Batch&, Activations&)>;

  std::vector<Weight*> weights;
  Forward forward;
  std::string name;
  bool backward_reads_weights = true;
  // Set if it is a transformer block, which changes nothing but `hidden` and `lent`.
  std::shared_ptr<const Block> block;
};

struct Model {
  FamilyFacts family;
  std::string optional_prefix;  // of the parts' names; hub files often leave it out
  int64_t vocab_size = 0;
  int64_t max_length = 0;
  int64_t short_length = 0;  // if not 0, an example's first tokens change once it is longer
  bool overflows_fp16 = false;
  bool has_side_streams = false;          // `layer_inputs` or `lent`
  std::vector<std::string> lora_targets;  // PEFT's default, until LoRA's own replace them
  // For an encoder-decoder.
  int64_t decoder_start_id = 0;
  size_t first_decoder_unit = 0;
  // For a mixture of experts: its layers, the experts of each, and how many a token takes.
  int64_t routers = 0;
  int64_t experts = 0;
  int64_t active_experts = 0;
  double balancing = 0;  // the weight of the balancing loss

  std::optional<Classifier> classifier;
  std::vector<Rotary> rotaries;  // the distinct ones

  std::vector<std::unique_ptr<Weight>> weights;
  std::vector<Unit> units;

  // What every pipeline stage works out for itself.
  [[nodiscard]] Activations first_activations(const Batch& batch) const;

  [[nodiscard]] int64_t parameters() const;
  [[nodiscard]] int64_t trained_parameters() const;
  // Those that one token goes through.
  [[nodiscard]] int64_t active_parameters() const;
  [[nodiscard]] int64_t active_parameters(const Weight& weight) const;
  [[nodiscard]] int64_t blocks() const;
  // That of the residual stream, and so of the token table, which comes first.
  [[nodiscard]] int64_t width() const { return weights.front()->shape[1]; }
};

// Freezes the model, and adds alpha / rank * B A dropout(x) to each targeted linear layer.
struct Lora {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  // As in PEFT: the ends of modules' names, or "all-linear". Empty for the family's default.
  std::vector<std::string> targets;
  // What is trained beside it: whole modules, by the ends of their names, and rows of token tables.
  std::vector<std::string> saved_modules;
  std::map<std::string, std::vector<int64_t>> tokens_by_table;
  // Stacks of experts, by the ends of their names.
  std::vector<std::string> parameters;
  // Before PEFT 0.19, A lay along a stack's rows even where those are its outputs.
  bool has_earlier_layout = false;
  bool is_stored = false;           // so that no targets means none
  bool is_rank_stabilised = false;  // so that alpha is divided by the rank's root
  bool is_dora = false;
  LoraPatterns rank_pattern, alpha_pattern;

  [[nodiscard]] int64_t rank_of(const std::string& module) const;
  [[nodiscard]] double scale_of(const std::string& module) const;
};

// Throws InputError for a family, or a setting of one, that Riata doesn't implement.
Model build_model(const ModelConfig& config, const std::optional<Lora>& lora);

// Holds the blocks' frozen matrices in NF4. Throws InputError if it can't.
void quantize_base(Model& model);

}  // namespace riata
