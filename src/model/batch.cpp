#include "model/batch.h"

namespace riata {
namespace {

// Examples of one token each are added at the end.
Tokens with_filler(const Tokens& tokens, int64_t count, at::Device device) {
  std::vector<int64_t> lengths(tokens.rows.count() + count, 1);
  for (int64_t i = 0; i < tokens.rows.count(); ++i) lengths[i] = tokens.rows.length(i);
  Sequences rows = make_sequences(lengths, std::vector<uint64_t>(lengths.size()), device);
  const at::Tensor ids = host_tensor(std::vector<int64_t>(rows.rows()), device);
  if (const int64_t real = tokens.rows.rows(); real > 0) {
    rows.key = tokens.rows.key;
    rows.token_keys.slice(0, 0, real).copy_(tokens.rows.token_keys);
    ids.slice(0, 0, real).copy_(tokens.ids);
  }
  return {rows, ids, rows.position};
}

}  // namespace

Batch Batch::to(at::Device device) const {
  Batch moved{tokens.to(device),
              source.to(device),
              upload(label_rows, device),
              {upload(labels.ids, device), upload(labels.weights, device), labels.judge},
              split,
              filler_rows};
  moved.split.whole = split.whole.to(device);
  return moved;
}

Batch Batch::part(int index, int parts, at::Device device) const {
  const int64_t real = tokens.rows.rows();
  if (parts == 1 && real > 0) return *this;
  const Tokens all = real < parts ? with_filler(tokens, parts - real, device) : tokens;
  Batch part{.split = {all.rows, parts, index}};
  const int64_t first = part.split.first_row(index);
  const int64_t end = part.split.first_row(index + 1);
  part.tokens.rows = all.rows.slice(first, end);
  part.tokens.ids = all.ids.slice(0, first, end);
  part.tokens.positions = part.tokens.rows.position;
  part.filler_rows = end - std::clamp(real, first, end);

  std::vector<int64_t> rows, ids;
  std::vector<float> weights;
  Judge judge = labels.judge;
  judge.groups.clear();
  for (int64_t i = 0; real > 0 && i < label_rows.numel(); ++i) {
    const int64_t row = label_rows.const_data_ptr<int64_t>()[i];
    if (row < first || row >= end) continue;
    rows.push_back(row - first);
    if (judge.slopes) judge.groups.push_back(labels.judge.groups[i]);
    ids.push_back(labels.ids.const_data_ptr<int64_t>()[i]);
    weights.push_back(labels.weights.const_data_ptr<float>()[i]);
  }
  if (rows.empty()) {
    rows = ids = {0};
    weights = {0};
    judge.groups = {-1};
  }
  part.label_rows = host_tensor(rows, device);
  part.labels = {host_tensor(ids, device), host_tensor(weights, device), std::move(judge)};
  return part;
}

}  // namespace riata
