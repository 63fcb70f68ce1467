#include "ops/context.h"

#include "base/random.h"

namespace riata {

at::Tensor upload(const at::Tensor& tensor, at::Device device) {
  if (!tensor.defined()) return tensor;
  return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

Sequences make_sequences(const std::vector<int64_t>& lengths, const std::vector<uint64_t>& keys,
                         at::Device device) {
  Sequences sequences;
  std::vector<int64_t> examples;
  std::vector<int64_t> positions;
  std::vector<int64_t> token_keys;
  for (int64_t example = 0; example < std::ssize(lengths); ++example) {
    for (int64_t position = 0; position < lengths[example]; ++position) {
      examples.push_back(example);
      positions.push_back(position);
      token_keys.push_back(static_cast<int64_t>(random_key(keys[example], position)));
    }
    sequences.offsets.push_back(std::ssize(positions));
    sequences.longest = std::max(sequences.longest, lengths[example]);
    sequences.key = random_key(sequences.key, keys[example]);
  }
  sequences.device_offsets =
      host_tensor<int32_t>({sequences.offsets.begin(), sequences.offsets.end()}, device);
  sequences.example = host_tensor(examples, device);
  sequences.position = host_tensor(positions, device);
  sequences.token_keys = host_tensor(token_keys, device);
  return sequences;
}

Sequences Sequences::to(at::Device device) const {
  Sequences moved = *this;
  for (at::Tensor* tensor :
       {&moved.device_offsets, &moved.example, &moved.position, &moved.token_keys}) {
    *tensor = upload(*tensor, device);
  }
  return moved;
}

Sequences Sequences::slice(int64_t first, int64_t end) const {
  return {{0, end - first},
          end - first,
          key,
          {},
          example.slice(0, first, end),
          position.slice(0, first, end),
          token_keys.slice(0, first, end)};
}

kernels::Dropout Dropout::for_kernel() const {
  if (rate == 0) return {};
  return {token_keys.data_ptr<int64_t>(), site, static_cast<uint32_t>(rate * 0x1p32),
          static_cast<float>(1 / (1 - rate))};
}

Context::Context(Tape* tape, size_t unit, const Shared* shared)
    : tape_(tape), unit_(unit), shared_(shared) {
  static const Shared nothing;
  if (shared == nullptr) shared_ = &nothing;
}

Context Context::with_tape(Tape* tape) const {
  Context copy = *this;
  if (training()) copy.tape_ = tape;
  return copy;
}

void Context::on_backward(const Value& out, std::function<void(const at::Tensor&)> rule) const {
  if (!out.grad.wanted()) return;
  record([grad = out.grad, rule = std::move(rule)] {
    if (const at::Tensor upstream = grad.take(); upstream.defined()) rule(upstream);
  });
}

Dropout Context::dropout(double rate, const Sequences& sequences) {
  return {training() ? rate : 0, random_key(unit_, sites_++), sequences.token_keys};
}

}  // namespace riata
