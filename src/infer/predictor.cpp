#include "infer/predictor.h"

#include <ATen/Context.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "comm/setup.h"
#include "data/sampler.h"
#include "engine/engine.h"
#include "layout/allocation.h"
#include "layout/kernel_choice.h"
#include "ops/device.h"
#include "ops/key_value_cache.h"
#include "pretrained/loading.h"
#include "tasks/batches.h"

namespace riata {
namespace {

// Every rank has the whole model, on its device unless that is offloaded.
Layout layout_for(const InferOptions& options, const World& world, at::Device device,
                  const Model& model) {
  const LayoutRequest request = read_request(options.layout, model, present_ranks(world, device));
  return {.device = device,
          .precision = request.precision,
          .micro_batch_tokens =
              request.micro_batch_tokens.value_or(Predictor::micro_batch_tokens(device.is_cuda())),
          .offload = request.offload == Offload::kAll ? Offload::kAll : Offload::kNone};
}

Predictor::Candidates likeliest(const at::Tensor& logits, int count) {
  const int64_t kept = std::min<int64_t>(count, logits.size(1));
  const auto [values, indices] = logits.log_softmax(1, at::kFloat).topk(kept, 1);
  const at::Tensor scores = values.cpu().contiguous();
  const at::Tensor tokens = indices.to(at::kCPU, at::kInt).contiguous();
  const at::Tensor raw = logits.gather(1, indices).to(at::kCPU, at::kFloat).contiguous();
  const auto* logit = raw.data_ptr<float>();
  const auto* score = scores.data_ptr<float>();
  const auto* token = tokens.data_ptr<int32_t>();
  Predictor::Candidates candidates(logits.size(0));
  for (auto& row : candidates) {
    for (int64_t i = 0; i < kept; ++i) row.push_back({*token++, *score++, *logit++});
  }
  return candidates;
}

}  // namespace

struct Predictor::State {
  const InferOptions* options = nullptr;
  std::optional<SourceModel> source;
  Layout layout;
  std::optional<Engine> engine;
  std::optional<Objective> objective;

  KeyValueCache cache;
  Tokens encoder_input;
  size_t prompts = 0;
  // Of each live sequence.
  std::vector<int64_t> prompt_of;
  std::vector<int64_t> length_of;

  [[nodiscard]] const Model& model() const { return source.value().model(); }

  [[nodiscard]] Tokens tokens(const std::vector<int64_t>& lengths,
                              const std::vector<int64_t>& ids) const {
    const Sequences rows =
        make_sequences(lengths, std::vector<uint64_t>(lengths.size()), layout.device)
            .to(layout.device);
    return {rows, on_device(ids), rows.position};
  }

  [[nodiscard]] at::Tensor on_device(const std::vector<int64_t>& values) const {
    return upload(host_tensor(values, layout.device), layout.device);
  }
};

Predictor::Predictor(const ModelChoice& choice, const InferOptions& options, const World& world)
    : state_(std::make_unique<State>()) {
  prepare_cpu(world.local_size(), /*poison=*/false);
  const c10::InferenceMode without_autograd;
  const at::Device device = choose_device(options.comm, world);
  prepare_gpu(device, options.layout.tf32);
  // cuDNN's attention plans anew for each shape, and generation has a new one at each token.
  at::globalContext().setSDPUseCuDNN(false);
  state_->options = &options;
  world.together([&] { state_->source.emplace(choice); });
  SourceModel& source = state_->source.value();
  state_->layout = layout_for(options, world, device, source.model());
  choose_fast_paths(source.model(), state_->layout, options.layout, world);
  for (const auto& weight : source.model().weights) weight->trained = false;
  world.together([&] { state_->engine.emplace(source.model(), state_->layout, Mesh()); });
  load_source(state_->engine.value(), source, world);
}

Predictor::~Predictor() = default;

bool Predictor::has_encoder() const {
  return state_->model().family.architecture == Architecture::kEncoderDecoder;
}
bool Predictor::generates() const {
  return state_->model().family.architecture != Architecture::kEncoder;
}
int64_t Predictor::max_length() const { return state_->model().max_length; }
int64_t Predictor::decoder_start_id() const { return state_->model().decoder_start_id; }

Predictor::Loss Predictor::loss(const Dataset& dataset, std::span<const int64_t> held_out_indices) {
  const c10::InferenceMode without_autograd;
  State& state = *state_;
  if (!state.objective)
    state.objective = objective_for(dataset, state.model(), state.source->tokenizer_folder(),
                                    state.options->task);
  std::vector<int64_t> lengths;
  for (const int64_t index : held_out_indices)
    lengths.push_back(dataset.length(Split::kEval, index));
  Loss total;
  const auto read = std::bind_front(&Dataset::read, &dataset, Split::kEval);
  const auto split = split_batch(lengths, 1, state.layout.micro_batch_tokens);
  for (const MicroBatch& items : split.front()) {
    const Batch batch = make_batch(*state.objective, {state.options->seed}, held_out_indices, items,
                                   read, state.layout.device);
    if (batch.empty()) continue;
    total.sum += state.engine.value().predict(batch, nullptr).loss.item<double>();
    total.labels += batch.label_rows.numel();
  }
  return total;
}

Predictor::Candidates Predictor::start(std::span<const std::vector<int32_t>> prompts, int count) {
  const c10::InferenceMode without_autograd;
  State& state = *state_;
  std::vector<int64_t> lengths;
  std::vector<int64_t> ids;
  for (const std::vector<int32_t>& prompt : prompts) {
    if (prompt.empty() || std::ssize(prompt) > max_length() ||
        std::ranges::max(prompt) >= state.model().vocab_size) {
      throw InputError("a prompt must have from 1 to {} tokens, all in the model's vocabulary",
                       max_length());
    }
    lengths.push_back(std::ssize(prompt));
    ids.insert(ids.end(), prompt.begin(), prompt.end());
  }
  if (has_encoder()) {
    state.encoder_input = state.tokens(lengths, ids);
    lengths.assign(prompts.size(), 1);
    ids.assign(prompts.size(), decoder_start_id());
  }
  state.cache = {};
  state.prompts = prompts.size();
  state.length_of = lengths;
  state.prompt_of.resize(prompts.size());
  std::iota(state.prompt_of.begin(), state.prompt_of.end(), 0);

  Batch batch{state.tokens(lengths, ids), state.encoder_input};
  batch.label_rows = batch.tokens.rows.device_offsets.slice(0, 1).to(at::kLong).sub(1);
  return likeliest(state.engine.value().predict(batch, &state.cache).logits, count);
}

Predictor::Candidates Predictor::advance(std::span<const int64_t> parents,
                                         std::span<const int32_t> tokens, int count) {
  const c10::InferenceMode without_autograd;
  State& state = *state_;
  std::vector<int64_t> prompt_of;
  std::vector<int64_t> positions;
  std::vector<int64_t> rows_of_prompt(state.prompts);
  bool unmoved = parents.size() == state.prompt_of.size();
  for (const int64_t parent : parents) {
    unmoved = unmoved && parent == std::ssize(positions);
    ++rows_of_prompt[prompt_of.emplace_back(state.prompt_of.at(parent))];
    positions.push_back(state.length_of[parent]);
  }
  const int64_t length = std::ranges::max(positions) + 1;
  if (length > max_length())
    throw Error("a sequence outgrew the model's {} positions", max_length());

  // A prompt's sequences count as one example, so that they share its encoder's keys.
  Batch batch{state.tokens(rows_of_prompt, {tokens.begin(), tokens.end()}), state.encoder_input};
  batch.tokens.positions = state.on_device(positions);
  batch.label_rows = batch.tokens.ids;  // every row, so only their number counts
  state.cache.advance(unmoved ? at::Tensor() : state.on_device({parents.begin(), parents.end()}),
                      batch.tokens.positions, length);
  state.prompt_of = std::move(prompt_of);
  state.length_of = std::move(positions);
  for (int64_t& grown : state.length_of) ++grown;
  return likeliest(state.engine.value().predict(batch, &state.cache).logits, count);
}

}  // namespace riata
