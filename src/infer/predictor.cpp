#include "infer/predictor.h"

#include <ATen/Context.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "data/sampler.h"
#include "layout/allocation.h"
#include "ops/device.h"
#include "tasks/objective.h"

namespace riata {
namespace {

// Every rank has the whole model, on its device unless that is offloaded.
Layout layout_for(const InferOptions& options, const World& world, at::Device device,
                  const Model& model) {
  const LayoutRequest request =
      read_request(options.layout.undivided(), model, present_ranks(world, device));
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

Predictor::Predictor(const ModelChoice& choice, const InferOptions& options, const World& world)
    : options_(options) {
  prepare_cpu(world.local_size(), /*poison=*/false);
  const c10::InferenceMode without_autograd;
  const at::Device device = choose_device(options.comm, world);
  prepare_gpu(device, options.layout.tf32);
  // cuDNN's attention plans anew for each shape, and generation has a new one at each token.
  at::globalContext().setSDPUseCuDNN(false);
  world.together([&] { source_.emplace(choice); });
  SourceModel& source = source_.value();
  layout_ = layout_for(options, world, device, source.model());
  choose_fast_paths(source.model(), layout_, options.layout, world);
  for (const auto& weight : source.model().weights) weight->trained = false;
  world.together([&] { engine_.emplace(source.model(), layout_, Mesh()); });
  load_source(engine_.value(), source, world);
}

Tokens Predictor::tokens_of(const std::vector<int64_t>& lengths,
                            const std::vector<int64_t>& ids) const {
  const Sequences rows =
      make_sequences(lengths, std::vector<uint64_t>(lengths.size()), layout_.device)
          .to(layout_.device);
  return {rows, on_device(ids), rows.position};
}

Predictor::Loss Predictor::loss(const Dataset& dataset, std::span<const int64_t> held_out_indices) {
  const c10::InferenceMode without_autograd;
  if (!objective_.label)
    objective_ = objective_for(dataset, model(), source_.value().tokenizer(), options_.task);
  std::vector<int64_t> lengths;
  for (const int64_t index : held_out_indices)
    lengths.push_back(dataset.length(Split::kEval, index));
  Loss total;
  const auto judging = std::make_shared<Judging>();
  const auto read = reader_of(dataset, Split::kEval, Sides::kBoth);
  const auto split = split_batch(lengths, 1, layout_.micro_batch_tokens);
  for (const MicroBatch& items : split.front()) {
    const Batch batch = make_batch(objective_, {options_.seed}, held_out_indices, items, read,
                                   layout_.device, judging);
    if (batch.empty()) continue;
    const at::Tensor sum = engine_.value().predict(batch, nullptr).loss;
    if (!sum.defined()) continue;
    total.sum += sum.item<double>();
    total.labels += batch.label_rows.numel();
  }
  total.outcomes = std::move(judging->outcomes);
  return total;
}

Predictor::Candidates Predictor::start(std::span<const std::vector<int32_t>> prompts, int count) {
  const c10::InferenceMode without_autograd;
  std::vector<int64_t> lengths;
  std::vector<int64_t> ids;
  for (const std::vector<int32_t>& prompt : prompts) {
    if (prompt.empty() || std::ssize(prompt) > model().max_length ||
        std::ranges::max(prompt) >= model().vocab_size) {
      throw InputError("a prompt must have from 1 to {} tokens, all in the model's vocabulary",
                       model().max_length);
    }
    lengths.push_back(std::ssize(prompt));
    ids.insert(ids.end(), prompt.begin(), prompt.end());
  }
  if (has_encoder()) {
    encoder_input_ = tokens_of(lengths, ids);
    lengths.assign(prompts.size(), 1);
    ids.assign(prompts.size(), model().decoder_start_id);
  }
  prompts_ = prompts.size();
  length_of_ = lengths;
  prompt_of_.resize(prompts.size());
  std::iota(prompt_of_.begin(), prompt_of_.end(), 0);
  tokens_so_far_.clear();
  for (const std::vector<int32_t>& prompt : prompts) {
    if (model().short_length > 0) tokens_so_far_.emplace_back(prompt.begin(), prompt.end());
  }
  return fill_cache(ids, count);
}

Predictor::Candidates Predictor::fill_cache(const std::vector<int64_t>& ids, int count) {
  cache_ = {};
  Batch batch{tokens_of(length_of_, ids), encoder_input_};
  batch.label_rows = batch.tokens.rows.device_offsets.slice(0, 1).to(at::kLong).sub(1);
  return likeliest(engine_.value().predict(batch, &cache_).logits, count);
}

Predictor::Candidates Predictor::advance(std::span<const int64_t> parents,
                                         std::span<const int32_t> tokens, int count) {
  const c10::InferenceMode without_autograd;
  std::vector<int64_t> prompt_of;
  std::vector<int64_t> positions;
  std::vector<int64_t> rows_of_prompt(prompts_);
  bool unmoved = parents.size() == prompt_of_.size();
  for (const int64_t parent : parents) {
    unmoved = unmoved && parent == std::ssize(positions);
    ++rows_of_prompt[prompt_of.emplace_back(prompt_of_.at(parent))];
    positions.push_back(length_of_[parent]);
  }
  const int64_t length = std::ranges::max(positions) + 1;
  if (length > model().max_length)
    throw Error("a sequence outgrew the model's {} positions", model().max_length);

  // A prompt's sequences count as one example, so that they share its encoder's keys.
  Batch batch{tokens_of(rows_of_prompt, {tokens.begin(), tokens.end()}), encoder_input_};
  batch.tokens.positions = on_device(positions);
  batch.label_rows = batch.tokens.ids;  // every row, so only their number counts
  prompt_of_ = std::move(prompt_of);
  length_of_ = std::move(positions);
  for (int64_t& grown : length_of_) ++grown;
  if (model().short_length > 0) {
    std::vector<std::vector<int64_t>> moved;
    std::vector<int64_t> ids;
    for (size_t i = 0; i < parents.size(); ++i) {
      moved.emplace_back(tokens_so_far_[parents[i]]).push_back(tokens[i]);
      ids.insert(ids.end(), moved.back().begin(), moved.back().end());
    }
    tokens_so_far_ = std::move(moved);
    // What the cache holds of a sequence that has just become long is out of date.
    if (std::ranges::count(length_of_, model().short_length + 1) > 0) return fill_cache(ids, count);
  }
  cache_.advance(unmoved ? at::Tensor() : on_device({parents.begin(), parents.end()}),
                 batch.tokens.positions, length);
  return likeliest(engine_.value().predict(batch, &cache_).logits, count);
}

}  // namespace riata
