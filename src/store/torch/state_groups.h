// Finds the model among what was saved with it: an optimiser, a scheduler, an average of weights.
#pragma once

#include <string>
#include <vector>

#include "store/catalog.h"

namespace riata {

struct SavedTensor {
  std::string key;    // In the checkpoint: "app.model.lm_head.weight".
  std::string group;  // The dictionary that held it: "app.model".
  std::string name;   // In that dictionary: "lm_head.weight".
  Shape shape;
};

// `state_key`, or if that is empty the one group that looks like a model. `origin` is for messages.
std::string choose_group(const std::vector<SavedTensor>& tensors, const std::string& state_key,
                         const std::string& origin);

}  // namespace riata
