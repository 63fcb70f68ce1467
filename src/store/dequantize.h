// Weights that are stored in eight or four bits, with a scale for each block.
#pragma once

#include "store/catalog.h"

namespace riata {

struct Quantized {
  StoredTensor values;  // a matrix, or a stack of them
  StoredTensor scales;  // one for each block, row by row
  int64_t block_rows = 1;
  int64_t block_columns = 1;

  // The values are then [experts, outputs, blocks, 16] pairs of four bits, and the scales powers of
  // two. They read as [experts, inputs, outputs].
  [[nodiscard]] bool is_mxfp4() const { return values.dtype == DType::kU8 && !levels; }

  // For bitsandbytes: the values are pairs of four bits, the first above, which stand for these. A
  // block is a flat run of `block_columns`.
  std::optional<StoredTensor> levels;
  // Its scales may be codes too, with scales of their own and an offset.
  std::shared_ptr<const Quantized> nested;
  float offset = 0;
};

// As list_model, but such a weight reads as its values times their scales, and has the type that
// the config names. The scales aren't listed, nor are those of activations.
Catalog list_dequantized(const fs::path& folder);

}  // namespace riata
