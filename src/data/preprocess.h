#pragma once

#include "cluster/world.h"
#include "options/options.h"

namespace riata {

// The work of riata-preprocess: makes the dataset, unless it is already what the options describe.
void preprocess(const Options& options, const World& world);

// Whether training has begun, after which its tokenizer and data must not change unasked.
inline bool holds_checkpoints(const fs::path& run_dir) {
  return fs::is_directory(run_dir / "checkpoints") && !fs::is_empty(run_dir / "checkpoints");
}

}  // namespace riata
