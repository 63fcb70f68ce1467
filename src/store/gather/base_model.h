// The model that a checkpoint was trained from.
#pragma once

#include <string>

#include "store/gather/options.h"
#include "store/gather/source.h"

namespace riata {

struct Base {
  std::string name;  // As the user gave it.
  fs::path folder;   // Empty if there is none, or none is needed.
  Catalog weights;   // Empty if the folder has only a config.
};

// For another tool's checkpoint this is --model. Riata's own records its base, and opens it only
// if `need_weights`: where it was, or else --model, provided that the weights are the same. Those
// that are needed are dequantised.
Base open_base(const GatherOptions& options, const Source& source, bool need_weights);

// The config and tokenizer: the checkpoint's own where it has them, else the base model's. For
// another tool's checkpoint, --tokenizer comes before both.
SideFiles choose_side_files(const GatherOptions& options, const Source& source, const Base& base);

}  // namespace riata
