// Undoes what training wrappers do to the names of tensors.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/catalog.h"

namespace riata {

// "a.b.c" and {"a", "b", "c"}.
std::vector<std::string> split_name(std::string_view name);
std::string join_name(const std::vector<std::string>& parts);

// Removes what FSDP, DDP, activation checkpointing and torch.compile add.
void remove_wrappers(std::vector<StoredTensor>& tensors);

// How to give a checkpoint's tensors and its base model's the same names.
struct Alignment {
  std::string drop_from_checkpoint;  // As "model.", from a module that held the model.
  std::string add_to_base;           // As "transformer.", which the hub's GPT-2 files lack.
};
Alignment align_names(const std::vector<std::string>& names, const Catalog& base);

}  // namespace riata
