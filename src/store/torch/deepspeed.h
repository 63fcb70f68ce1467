// DeepSpeed's checkpoints, in every ZeRO stage.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "store/catalog.h"

namespace riata {

struct DeepSpeedModel {
  Catalog catalog;  // Trained weights are the fp32 masters. A tied weight has each of its names.
  std::vector<std::string> buffers;
};

// `subfolder` is "" or "global_step10/". Call it inside `files->serve`.
DeepSpeedModel list_deepspeed(const std::shared_ptr<Files>& files, const std::string& subfolder);

}  // namespace riata
