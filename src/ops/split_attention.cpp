// Context parallelism: ranks that each have some of the rows exchange them for some of the heads.

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "ops/attention.h"
#include "ops/exchange.h"

namespace riata {
namespace {

// For each rank, the heads that it takes, by their places in a row.
using HeadLists = std::vector<at::Tensor>;

struct HeadShare {
  Attention shape;
  std::vector<int64_t> queries, all;
};

// A rank also takes the keys and values of its queries, so several may take the same. If its
// queries don't fall evenly on them, it takes some more than once.
HeadShare share_of(const Attention& whole, int part, int parts) {
  const int64_t first = whole.heads * part / parts;
  const int64_t count = whole.heads * (part + 1) / parts - first;
  const int64_t group = whole.heads / whole.key_heads;
  const int64_t together = first / group == (first + count - 1) / group
                               ? count
                               : std::gcd(group, std::gcd(first, count));
  HeadShare share{whole, std::vector<int64_t>(count)};
  share.shape.heads = count;
  share.shape.key_heads = count / together;
  share.shape.first_head = first;
  std::iota(share.queries.begin(), share.queries.end(), first);
  share.all = share.queries;
  for (const int64_t start : {whole.heads, whole.heads + whole.key_heads}) {
    for (int64_t head = first; head < first + count; head += together)
      share.all.push_back(start + head / group);
  }
  return share;
}

// From [rows, heads * size] to [each rank's heads of every row, size].
at::Tensor pack(const at::Tensor& rows, const HeadLists& lists, int64_t size) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& list : lists)
    parts.push_back(rows.unflatten(1, {-1, size}).index_select(1, list).flatten(0, 1));
  return at::cat(parts);
}

// The reverse, with sums where a head stands more than once.
at::Tensor unpack(at::Tensor packed, const HeadLists& lists, int64_t rows, int64_t heads) {
  const at::Tensor out = at::zeros({rows, heads, packed.size(1)}, packed.options());
  for (const at::Tensor& list : lists) {
    const int64_t count = rows * list.numel();
    out.index_add_(1, list, packed.narrow(0, 0, count).unflatten(0, {rows, -1}));
    packed = packed.slice(0, count);
  }
  return out.flatten(1);
}

// From this rank's rows of all heads to all rows of this rank's heads, or back. Each is the other's
// backward rule.
struct Transposition {
  HeadLists lists;
  Exchange exchange;
  int64_t rows, all_rows, heads, size;

  Transposition(const RowSplit& split, const Attention& whole, bool only_queries, at::Device device)
      : exchange{split.ranks, {}, {}, Exchanged::kHeads},
        rows(split.rows_of(split.own)),
        all_rows(split.whole.rows()),
        heads(whole.heads + (only_queries ? 0 : 2 * whole.key_heads)),
        size(whole.head_size) {
    for (int part = 0; part < split.parts; ++part) {
      const HeadShare share = share_of(whole, part, split.parts);
      lists.push_back(
          upload(host_tensor(only_queries ? share.queries : share.all, device), device));
      exchange.sent.push_back(rows * lists.back().numel());
    }
    for (int part = 0; part < split.parts; ++part)
      exchange.received.push_back(split.rows_of(part) * lists[split.own].numel());
  }

  [[nodiscard]] at::Tensor apply(const at::Tensor& from, bool to_heads) const {
    if (!to_heads)
      return unpack(all_to_all(from.reshape({-1, size}), exchange.reversed()), lists, rows, heads);
    const at::Tensor packed = pack(from, lists, size);
    return all_to_all(packed, exchange).view({all_rows, -1});
  }

  [[nodiscard]] Value operator()(const Context& context, const Value& input, bool to_heads) const {
    Value out = context.result(apply(input.data, to_heads), input.grad.wanted());
    context.on_backward(out, [*this, to_heads, input_grad = input.grad](const at::Tensor& grad) {
      input_grad.add(apply(grad, !to_heads));
    });
    return out;
  }
};

}  // namespace

Value split_attention(const Context& context, Value projected, const Attention& attention,
                      Dropout dropout, const Positions& positions) {
  const RowSplit& split = context.shared().split;
  const at::Device device = projected.data.device();
  const Attention own = share_of(attention, split.own, split.parts).shape;
  dropout.token_keys = split.whole.token_keys;
  dropout.site += own.first_head;  // as a mask's key adds the head
  projected = Transposition(split, attention, false, device)(context, projected, /*to_heads=*/true);
  const Value attended = self_attention(context, projected, own, split.whole, dropout, positions);
  return Transposition(split, attention, true, device)(context, attended, /*to_heads=*/false);
}

}  // namespace riata
