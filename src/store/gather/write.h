// Streams a plan's tensors into safetensors files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "store/gather/plan.h"

namespace riata {

struct OutputFile {
  std::string name;
  std::span<const OutputTensor> tensors;
};

// Splits the tensors, in order, into files named as transformers names them.
std::vector<OutputFile> split_into_files(const GatherPlan& plan, int64_t max_bytes);

// Returns the names of tensors that were too large for fp16.
std::vector<std::string> write_weights(const fs::path& folder, const OutputFile& file,
                                       Files& source_files);

// The config, the tokenizer and, for several files, their index.
void write_small_files(const fs::path& folder, const GatherPlan& plan,
                       const std::vector<OutputFile>& files);

}  // namespace riata
