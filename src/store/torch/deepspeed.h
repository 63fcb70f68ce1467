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
  bool has_own_names = false;  // which DeepSpeed gave, and no model has
};

// `subfolder` is "" or "global_step10/". Call it inside `files->serve`.
DeepSpeedModel list_deepspeed(const std::shared_ptr<Files>& files, const std::string& subfolder);

// For that, where there is a file for each expert or layer. `names` are the subfolder's files.
DeepSpeedModel list_deepspeed_parallel(const std::shared_ptr<Files>& files,
                                       const std::string& subfolder,
                                       const std::vector<std::string>& names);
[[noreturn]] void refuse_missing_deepspeed_files(const Files& files,
                                                 const std::vector<std::string>& names);

}  // namespace riata
