#pragma once

#include "ops/linear.h"

namespace riata {

// Examples end to end.
struct Tokens {
  Sequences rows;
  at::Tensor ids;
  at::Tensor positions;  // those of `rows`, except while generating

  [[nodiscard]] Tokens to(at::Device device) const {
    const Sequences moved = rows.to(device);
    return {moved, upload(ids, device),
            positions.is_same(rows.position) ? moved.position : upload(positions, device)};
  }
};

// What a rank computes at once. It may have no examples.
struct Batch {
  Tokens tokens;
  Tokens source;          // what the encoder of an encoder-decoder reads
  at::Tensor label_rows;  // the rows of `tokens` that predict something
  Labels labels;

  [[nodiscard]] bool empty() const { return tokens.rows.rows() == 0; }
  [[nodiscard]] Batch to(at::Device device) const {
    return {tokens.to(device),
            source.to(device),
            upload(label_rows, device),
            {upload(labels.ids, device), upload(labels.weights, device)}};
  }
};

}  // namespace riata
