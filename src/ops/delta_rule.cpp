// Within a chunk that starts from the state S, with D the decay from each row to each later one:
//
//   updates = (I + rates K K^T * D, below the diagonal)^-1  rates (V - from_start K S)
//   outputs = from_start Q S + (Q K^T * D) updates
//   next S  = (all the chunk's decay) S + (to_end K)^T updates
//
// Only S links the chunks, so all the rest is batched over a span of them.

#include "ops/delta_rule.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/threshold.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <functional>

#include "base/numbers.h"
#include "ops/dry_run.h"

namespace riata {
namespace {

constexpr int64_t kChunk = 64;

// A CPU wants a span to stay in its cache, and a GPU wants few launches.
int64_t span_rows(at::Device device) { return kChunk * (is_gpu(device) ? 16 : 2); }

at::Tensor row_dots(const at::Tensor& a, const at::Tensor& b) { return a.mul(b).sum(-1, true); }

at::Tensor inverse_lengths(const at::Tensor& rows) {
  return row_dots(rows, rows).add_(1e-6).rsqrt_();
}

// Takes `grad`, by rows of length one, back to the rows as they were.
at::Tensor through_length(const at::Tensor& grad, const at::Tensor& unit,
                          const at::Tensor& inverse) {
  return grad.addcmul_(unit, row_dots(grad, unit), -1).mul_(inverse);
}

// What is too small to matter becomes zero, since subnormal numbers are slow.
at::Tensor decay_of(const at::Tensor& logs) {
  at::Tensor decays = logs.to(at::kFloat).clamp_(-26, 0).exp_();
  return at::threshold_(decays, std::exp(-25), 0);
}

void count_flops(const at::Tensor& a, const at::Tensor& b) {
  flops().done += 2 * static_cast<double>(a.numel()) * static_cast<double>(b.size(2));
}
at::Tensor product(const at::Tensor& a, const at::Tensor& b) {
  count_flops(a, b);
  return a.bmm(b);
}
at::Tensor add_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b,
                       double sign = 1) {
  count_flops(a, b);
  return sum.baddbmm_(a, b, 1, sign);
}

// Some rows, as matrices [chunks * heads, rows of a chunk, size]. Zeros fill the last chunk.
struct Span {
  int64_t index, first, rows, heads;

  [[nodiscard]] int64_t chunk() const { return std::min(kChunk, rows); }
  [[nodiscard]] int64_t chunks() const { return divide_up(rows, kChunk); }
  [[nodiscard]] at::Tensor of_chunk(const at::Tensor& matrices, int64_t i) const {
    return matrices.narrow(0, i * heads, heads);
  }
  // Of states that stand at each border of the chunks.
  [[nodiscard]] at::Tensor from_border(const at::Tensor& states, int64_t i) const {
    return states.narrow(0, i * heads, chunks() * heads);
  }

  [[nodiscard]] at::Tensor read(const at::Tensor& all) const {
    at::Tensor own = all.narrow(0, first, rows);
    if (const int64_t missing = chunks() * chunk() - rows; missing > 0)
      own = at::constant_pad_nd(own, {0, 0, 0, 0, 0, missing});
    return at::empty({chunks(), all.size(1), heads / all.size(1), chunk(), all.size(2)},
                     all.options().dtype(at::kFloat))
        .copy_(own.unflatten(0, {-1, chunk()}).transpose(1, 2).unsqueeze(2))
        .flatten(0, 2);
  }
  // Heads that share one of `all` are summed.
  void write(const at::Tensor& matrices, const at::Tensor& all) const {
    at::Tensor by_head = matrices.unflatten(0, {chunks(), all.size(1), -1});
    by_head = by_head.size(2) > 1 ? by_head.sum(2) : by_head.squeeze(2);
    all.narrow(0, first, rows).copy_(by_head.transpose(1, 2).flatten(0, 1).narrow(0, 0, rows));
  }
};

// Without data, the first span stands for all.
void for_each_span(const at::Tensor& values, bool backward,
                   const std::function<void(const Span&)>& work) {
  const int64_t rows = values.size(0);
  const int64_t most = std::min(span_rows(values.device()), rows);
  const int64_t count = values.is_meta() ? 1 : divide_up(rows, most);
  const Flops before = flops();
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = backward ? count - 1 - i : i;
    work({index, index * most, std::min(most, rows - index * most), values.size(1)});
  }
  if (!values.is_meta()) return;
  const double others = static_cast<double>(rows - most) / static_cast<double>(most);
  flops().done += others * (flops().done - before.done);
  flops().wasted += others * (flops().wasted - before.wasted);
}

// All of a span's forward pass but its outputs.
struct Chunks {
  Span span;
  double scale;  // of the outputs
  at::Tensor queries, keys, values, rates, query_inverses, key_inverses;
  at::Tensor decays, from_start, to_end, across;
  at::Tensor overlaps, inverse, scores;
  at::Tensor readers, writers;  // what meets the state, and what adds to it
  at::Tensor updates, states;

  Chunks(const DeltaTensors& in, const Span& rows, const at::Tensor& start)
      : span(rows),
        scale(1 / std::sqrt(in.keys.size(2))),
        queries(span.read(in.queries)),
        keys(span.read(in.keys)),
        values(span.read(in.values)),
        rates(span.read(in.rates)),
        query_inverses(inverse_lengths(queries)),
        key_inverses(inverse_lengths(keys)) {
    queries.mul_(query_inverses);
    keys.mul_(key_inverses);
    // In fp64, since their differences are far smaller than they are.
    const at::Tensor logs = span.read(in.log_decays).cumsum(1, at::kDouble);
    decays = decay_of(logs.sub(logs.mT())).tril_();
    from_start = decay_of(logs);
    to_end = decays.slice(1, -1).mT();
    across = from_start.slice(1, -1);

    overlaps = product(keys, keys.mT());
    scores = product(queries, keys.mT()).mul_(decays);
    // The decays only scale the system's rows and columns, so they can be put in afterwards.
    const at::Tensor identity = at::zeros(decays.sizes(), decays.options());
    identity.diagonal(0, 1, 2).fill_(1);
    inverse = decays.mul(at::linalg_solve_triangular(overlaps.mul(rates), identity, /*upper=*/false,
                                                     /*left=*/true, /*unitriangular=*/true));
    const at::Tensor rated = inverse.mul(rates.mT());
    updates = product(rated, values);
    readers = product(rated.mul_(from_start.mT()), keys);
    writers = keys.mul(to_end);

    states = states_like(start);
    span.of_chunk(states, 0).copy_(start);
    for (int64_t i = 0; i < span.chunks(); ++i) {
      const auto own = [&](const at::Tensor& all) { return span.of_chunk(all, i); };
      add_product(own(updates), own(readers), own(states), -1);
      at::Tensor next = span.of_chunk(states, i + 1);
      add_product(at::mul_out(next, own(states), own(across)), own(writers).mT(), own(updates));
    }
  }

  [[nodiscard]] at::Tensor states_like(const at::Tensor& one) const {
    return at::empty({(span.chunks() + 1) * span.heads, one.size(1), one.size(2)}, one.options());
  }

  [[nodiscard]] at::Tensor outputs() const {
    const at::Tensor of_state = product(queries, span.from_border(states, 0)).mul_(from_start);
    return add_product(of_state, scores, updates).mul_(scale);
  }

  // Takes `state_grad` from the span's end to its start. Returns the gradients of the updates, and
  // of the state after each chunk.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> carry_back(const at::Tensor& out_grad,
                                                             const at::Tensor& state_grad) const {
    const at::Tensor update_grads = product(scores.mT(), out_grad);
    const at::Tensor decayed = queries.mul(from_start);
    const at::Tensor grads = states_like(state_grad);
    span.of_chunk(grads, span.chunks()).copy_(state_grad);
    for (int64_t i = span.chunks() - 1; i >= 0; --i) {
      const auto own = [&](const at::Tensor& all) { return span.of_chunk(all, i); };
      const at::Tensor after = span.of_chunk(grads, i + 1);
      at::Tensor before = own(grads);
      add_product(own(update_grads), own(writers), after);
      add_product(at::mul_out(before, after, own(across)), own(decayed).mT(), own(out_grad));
      add_product(before, own(readers).mT(), own(update_grads), -1);
    }
    state_grad.copy_(span.of_chunk(grads, 0));
    return {update_grads, span.from_border(grads, 1)};
  }

  void backward(const at::Tensor& out_grad, const at::Tensor& state_grad,
                const DeltaTensors& grads) const {
    const auto [update_grads, after_grads] = carry_back(out_grad.mul_(scale), state_grad);
    const at::Tensor before = span.from_border(states, 0);
    // By the right side of the system, by its matrix without the rates, and by Q K^T.
    const at::Tensor by_side = product(inverse.mT(), update_grads);
    const at::Tensor by_overlaps = product(by_side, updates.mT()).mul_(decays).tril_(-1).neg_();
    const at::Tensor by_scores = product(out_grad, updates.mT());
    // What queries and keys get where they meet a state.
    const at::Tensor asked = product(out_grad, before.mT()).mul_(from_start);
    const at::Tensor read = product(by_side, before.mT()).mul_(from_start);
    const at::Tensor written = product(updates, after_grads.mT()).mul_(to_end);

    const at::Tensor along_read = row_dots(read, keys);
    const at::Tensor of_pairs = by_overlaps.mul(overlaps);
    span.write(row_dots(by_side, values).sub_(along_read).add_(of_pairs.sum(2, true)), grads.rates);
    span.write(by_side.mul_(rates), grads.values);

    // A row's decay is in all that goes from an earlier row, or the start, to it or a later one.
    // Each pair is added at one row and taken off at another, which cancels only in fp64.
    const at::Tensor pairs =
        of_pairs.mul_(rates).addcmul_(by_scores, scores).tril_(-1).to(at::kDouble);
    const at::Tensor arriving = pairs.sum(2, true)
                                    .sub_(pairs.sum(1).unsqueeze(2))
                                    .add_(row_dots(asked, queries).addcmul_(along_read, rates, -1));
    const at::Tensor leaving = row_dots(written, keys);
    const at::Tensor passing = row_dots(after_grads, before).sum(1, true).mul_(across);
    span.write(arriving.flip(1)
                   .cumsum(1)
                   .flip(1)
                   .add_(leaving.cumsum(1, at::kDouble).sub_(leaving))
                   .add_(passing),
               grads.log_decays);

    by_scores.mul_(decays);
    by_overlaps.mul_(rates);
    add_product(asked, by_scores, keys);
    add_product(written.addcmul_(read, rates, -1), by_scores.mT(), queries);
    add_product(written, by_overlaps.add(by_overlaps.mT()), keys);
    span.write(through_length(asked, queries, query_inverses), grads.queries);
    span.write(through_length(written, keys, key_inverses), grads.keys);
  }
};

}  // namespace

at::Tensor delta_step(const DeltaTensors& in, const at::Tensor& states) {
  const auto unit = [&](const at::Tensor& given) {
    const at::Tensor rows = given.to(at::kFloat);
    return rows.mul(inverse_lengths(rows))
        .repeat_interleave(states.size(1) / rows.size(1), 1)
        .unsqueeze(2);
  };
  const at::Tensor keys = unit(in.keys);
  states.mul_(in.log_decays.exp().unsqueeze(3));
  const at::Tensor update = in.values.sub(keys.matmul(states).squeeze(2)).mul(in.rates);
  states.addcmul_(keys.mT(), update.unsqueeze(2));
  return unit(in.queries).matmul(states).squeeze(2).div(std::sqrt(in.keys.size(2)));
}

at::Tensor delta_scan(const DeltaTensors& in, const at::Tensor& out) {
  const int64_t spans = divide_up(out.size(0), span_rows(out.device()));
  at::Tensor states = at::empty({spans + 1, out.size(1), in.keys.size(2), out.size(2)},
                                out.options().dtype(at::kFloat));
  states[0].zero_();
  for_each_span(in.values, /*backward=*/false, [&](const Span& span) {
    const Chunks chunks(in, span, states[span.index]);
    span.write(chunks.outputs(), out);
    states[span.index + 1].copy_(span.of_chunk(chunks.states, span.chunks()));
  });
  return states;
}

void delta_scan_backward(const DeltaTensors& in, const at::Tensor& states,
                         const at::Tensor& out_grad, const DeltaTensors& grads) {
  const at::Tensor state_grad = at::zeros(states[0].sizes(), states.options());
  for_each_span(in.values, /*backward=*/true, [&](const Span& span) {
    const double before = flops().done;
    const Chunks chunks(in, span, states[span.index]);
    flops().wasted += flops().done - before;
    chunks.backward(span.read(out_grad), state_grad, grads);
  });
}

}  // namespace riata
