#include "ops/experts.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <numeric>

#include "comm/collectives.h"
#include "ops/exchange.h"
#include "ops/matmul.h"

namespace riata {
namespace {

struct Choice {
  at::Tensor experts;  // [tokens, active]
  Value weights;       // likewise, in fp32
  at::Tensor counts;   // of each expert's tokens
};

Value router_logits(const Context& context, const Value& input, const Linear& layer) {
  const at::Tensor& x = input.data;
  const at::Tensor logits = at::empty({x.size(0), layer.outputs()}, x.options().dtype(at::kFloat));
  matmul(logits, x, layer.weight->value.t());
  if (layer.bias != nullptr) logits.add_(layer.bias->value);
  return record_linear(context, input, layer, logits);
}

// Unlike bincount, this doesn't wait for a GPU.
at::Tensor count_tokens(const at::Tensor& chosen, int64_t experts) {
  const at::Tensor all = chosen.flatten();
  return at::zeros({experts}, all.options())
      .scatter_add_(0, all, at::full(all.sizes(), 1, all.options()));
}

Choice route(const Context& context, const Value& input, const Router& router) {
  const Value logits = router_logits(context, input, router.layer);
  const at::Tensor probabilities = logits.data.softmax(1);
  const auto [top, experts] = probabilities.topk(router.active, 1);
  const at::Tensor total = router.normalizes ? top.sum(1, true) : at::Tensor();
  const at::Tensor counts = count_tokens(experts, probabilities.size(1));
  const Choice choice{experts,
                      context.result(total.defined() ? top.div_(total) : top, logits.grad.wanted()),
                      counts};
  const Routing* routing = &context.shared().routing;
  const int64_t real = routing->real_rows;
  if (routing->tally.defined()) {
    routing->tally[0][router.place].copy_(
        real >= experts.size(0) ? counts : count_tokens(experts.slice(0, 0, real), counts.numel()));
    routing->tally[1][router.place].copy_(
        probabilities.slice(0, 0, real).sum(0, false, at::kDouble));
  }
  context.on_backward(choice.weights, [=, logits_grad = logits.grad](at::Tensor grad) {
    if (total.defined()) grad = grad.sub(grad.mul(choice.weights.data).sum(1, true)).div_(total);
    grad = at::zeros(probabilities.sizes(), grad.options()).scatter_(1, choice.experts, grad);
    if (routing->balancing_grad.defined()) grad.slice(0, 0, real).add_(routing->balancing_grad);
    logits_grad.add(grad.sub_(grad.mul(probabilities).sum(1, true)).mul_(probabilities));
  });
  return choice;
}

Value with_gains(const Context& context, const Choice& choice, Parameter& gains) {
  const at::Tensor experts = choice.experts.flatten();
  const at::Tensor chosen =
      gains.value.to(at::kFloat).index_select(0, experts).view(choice.experts.sizes());
  Value out = context.result(choice.weights.data.mul(chosen),
                             choice.weights.grad.wanted() || gains.trained);
  context.on_backward(out, [=, &gains, weights = choice.weights](const at::Tensor& grad) {
    weights.grad.add(grad.mul(chosen));
    if (!gains.trained) return;
    gains.zero_grad_if_fresh();
    gains.grad.scatter_add_(0, experts, grad.mul(weights.data).flatten());
  });
  return out;
}

// A row for each pair of a token and one of its experts, sorted by expert.
struct Pairs {
  Permutation sorting;
  int64_t active;

  [[nodiscard]] at::Tensor spread(const at::Tensor& of_tokens) const {
    return of_tokens.index_select(0, sorting.order.div(active, "trunc"));
  }
  // Each token's rows, summed in one order. `weights` may be undefined.
  [[nodiscard]] at::Tensor sum(const at::Tensor& rows, const at::Tensor& weights) const {
    const at::Tensor starts = at::arange(0, rows.size(0), active, sorting.order.options());
    return std::get<0>(at::embedding_bag(rows, sorting.inverse, starts, false, /*mode=*/0, false,
                                         weights.defined() ? weights.flatten() : weights));
  }
};

Value dispatch(const Context& context, const Value& input, const Pairs& pairs) {
  Value out = context.result(pairs.spread(input.data), input.grad.wanted());
  context.on_backward(out, [pairs, input_grad = input.grad](const at::Tensor& grad) {
    input_grad.add(pairs.sum(grad, {}));
  });
  return out;
}

Value combine(const Context& context, const Value& rows, const Value& weights, const Pairs& pairs) {
  const at::Tensor factors = weights.data.to(rows.data.scalar_type());
  Value out =
      context.result(pairs.sum(rows.data, factors), rows.grad.wanted() || weights.grad.wanted());
  context.on_backward(out, [=, weights_grad = weights.grad](const at::Tensor& out_grad) {
    const at::Tensor grad = pairs.spread(out_grad);
    // Nothing reads the rows again.
    const at::Tensor along = rows.data.mul_(grad).sum(1, false, at::kFloat);
    weights_grad.add(along.index_select(0, pairs.sorting.inverse).view(factors.sizes()));
    rows.grad.add(grad.mul_(factors.view({-1, 1}).index_select(0, pairs.sorting.order)));
  });
  return out;
}

// How many rows each rank has for each expert. The host waits here, since it sizes the exchange.
std::vector<int64_t> counts_of_all(Collectives& ranks, const at::Tensor& counts) {
  const at::Tensor own = counts.to(at::kDouble);
  const at::Tensor all = at::empty({ranks.size() * own.numel()}, own.options());
  ranks.all_gather(all, own).wait();
  ranks.synchronize();
  const at::Tensor on_host = all.to(at::kCPU, at::kLong);
  return {on_host.const_data_ptr<int64_t>(), on_host.const_data_ptr<int64_t>() + all.numel()};
}

// For a dry run on the first rank, whose experts are the busiest.
std::vector<int64_t> allowed_counts(int64_t rows, int64_t experts, int64_t own) {
  const int64_t busy = std::llround(kImbalanceAllowed * static_cast<double>(rows * own) /
                                    static_cast<double>(experts));
  std::vector<int64_t> counts;
  for (int64_t i = 0; i < experts / own * experts; ++i) {
    const int64_t expert = i % experts;
    counts.push_back(expert < own ? (busy + expert) / own
                                  : (rows - busy + expert - own) / (experts - own));
  }
  return counts;
}

// Rows arrive rank by rank, and are sorted by expert again.
Value apply_on_owners(const Context& context, Value rows, const at::Tensor& own_counts, int64_t own,
                      const ApplyExperts& apply) {
  const at::Device device = rows.data.device();
  const int64_t experts = own_counts.numel();
  const int64_t peers = experts / own;
  Collectives* ranks = device.is_meta() ? nullptr : context.shared().routing.ranks;
  const int64_t rank = ranks != nullptr ? ranks->rank() : 0;
  const std::vector<int64_t> counts = ranks != nullptr
                                          ? counts_of_all(*ranks, own_counts)
                                          : allowed_counts(rows.data.size(0), experts, own);
  const auto between = [&](int64_t from, int64_t to) {
    return std::span(counts).subspan(from * experts + to * own, own);
  };
  const auto total = [](std::span<const int64_t> some) {
    return std::reduce(some.begin(), some.end());
  };
  Exchange exchange{ranks};
  std::vector<int64_t> next;  // of each rank's rows
  for (int64_t peer = 0; peer < peers; ++peer) {
    next.push_back(total(exchange.received));
    exchange.sent.push_back(total(between(rank, peer)));
    exchange.received.push_back(total(between(peer, rank)));
  }
  std::vector<int64_t> order;
  std::vector<int64_t> sizes(own);
  for (int64_t expert = 0; expert < own; ++expert) {
    for (int64_t peer = 0; peer < peers; ++peer) {
      const int64_t count = between(peer, rank)[expert];
      sizes[expert] += count;
      for (int64_t i = 0; i < count; ++i) order.push_back(next[peer]++);
    }
  }
  const auto by_expert = Permutation::of(upload(host_tensor(order, device), device));
  rows = exchange_rows(context, rows, exchange);
  rows = permute_rows(context, rows, by_expert);
  rows = apply(rows, {sizes, device}, rank * own);
  rows = permute_rows(context, rows, by_expert.inverted());
  return exchange_rows(context, rows, exchange.reversed());
}

}  // namespace

Value mix_experts(const Context& context, const Value& input, const Value& routed,
                  const Router& router, int64_t own, const ApplyExperts& apply) {
  Choice choice = route(context, routed, router);
  if (router.gains != nullptr) choice.weights = with_gains(context, choice, *router.gains);
  const Pairs pairs{Permutation::of(choice.experts.flatten().argsort(/*stable=*/true, 0, false)),
                    router.active};
  const Value rows =
      own == choice.counts.numel()
          ? apply(dispatch(context, input, pairs), {choice.counts, choice.experts.numel()}, 0)
          : apply_on_owners(context, dispatch(context, input, pairs), choice.counts, own, apply);
  return combine(context, rows, choice.weights, pairs);
}

}  // namespace riata
