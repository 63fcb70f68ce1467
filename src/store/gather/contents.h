// Decides what the output folder holds: which tensors, under which names, in which types.
#pragma once

#include <optional>
#include <vector>

#include "store/gather/merge.h"
#include "store/gather/options.h"
#include "store/gather/source.h"

namespace riata {

// Rows that take the place of a table's, or add to them.
struct TrainedRows {
  StoredTensor values;
  std::vector<int64_t> tokens;
};

struct OutputTensor {
  StoredTensor source;  // Under the name to write.
  DType dtype = DType::kF32;
  std::optional<LoraUpdate> update;
  std::optional<TrainedRows> rows;
  Shape shape = source.shape;

  [[nodiscard]] int64_t bytes() const {
    return element_count(shape) * static_cast<int64_t>(size_of(dtype));
  }
};

struct Contents {
  bool is_adapter = false;
  std::vector<OutputTensor> tensors;
  SideFiles side_files;
  fs::path base_folder;  // Empty if none is read.
};

// Gives the same on every rank that sees the base model. Call it inside `files->serve`.
Contents choose_contents(const GatherOptions& options, const Source& source);

}  // namespace riata
