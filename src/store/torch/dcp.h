// PyTorch's distributed checkpoints, as FSDP1, FSDP2, Accelerate and Trainer save them.
#pragma once

#include <memory>
#include <string>

#include "store/catalog.h"

namespace riata {

// Collective. Lists the model in `subfolder` ("" or "name/"), under the names that its state dict
// gave. `state_key` says where in the saved dictionary the model is; if empty, it is looked for.
Catalog list_dcp(const std::shared_ptr<Files>& files, const std::string& subfolder,
                 const std::string& state_key);

// What HuggingFaceStorageWriter saves without consolidating. Call it inside `files->serve`.
bool is_hugging_face_shard(std::string_view name);
Catalog list_hugging_face_shards(const std::shared_ptr<Files>& files, const std::string& subfolder);

}  // namespace riata
