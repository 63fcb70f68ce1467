#pragma once

#include "ops/linear.h"

namespace riata {

// Examples end to end.
struct Tokens {
  Sequences rows;
  at::Tensor ids;
  at::Tensor positions;  // those of `rows`, except while generating
  at::Tensor types;      // undefined if all are of the first

  [[nodiscard]] Tokens to(at::Device device) const {
    const Sequences moved = rows.to(device);
    return {moved, upload(ids, device),
            positions.is_same(rows.position) ? moved.position : upload(positions, device),
            upload(types, device)};
  }
};

// What a rank computes at once. It may have no examples.
struct Batch {
  Tokens tokens;
  Tokens source;          // what the encoder of an encoder-decoder reads
  at::Tensor label_rows;  // the rows of `tokens` that predict something
  Labels labels;
  RowSplit split;
  int64_t filler_rows = 0;  // at the end

  [[nodiscard]] bool empty() const { return tokens.rows.rows() == 0; }
  [[nodiscard]] Batch to(at::Device device) const;
  // On the host: one rank's run of the rows. So that it can join all-to-alls, it has at least a row
  // and a label, if only ones that weigh nothing. `device` is where it will go.
  [[nodiscard]] Batch part(int index, int parts, at::Device device) const;
};

}  // namespace riata
