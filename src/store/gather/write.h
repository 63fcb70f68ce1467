// Streams the output's tensors into safetensors files.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "store/gather/contents.h"

namespace riata {

struct OutputFile {
  std::string name;
  std::span<const OutputTensor> tensors;
};

// Splits the tensors, in order, into files named as transformers names them.
std::vector<OutputFile> split_into_files(const Contents& contents, int64_t max_bytes);

// What writing some files of weights has shown.
struct Written {
  std::map<std::string, std::string> checksums;
  std::vector<std::string> overflowed;  // The tensors that were too large for fp16.
  // Sums of squares: of the LoRA updates, and of what rounding the merged weights changed.
  double update = 0;
  double rounding = 0;

  // For passing between ranks.
  [[nodiscard]] std::string pack() const;
  void add_packed(const std::string& packed);
};

void write_weights(const fs::path& folder, const OutputFile& file, Files& source_files,
                   Written& written);

// The config, the tokenizer and, for several files, their index.
void write_small_files(const fs::path& folder, const Contents& contents,
                       const std::vector<OutputFile>& files);

// From a sample: the error of rounding a run's trained matrices, over what training changed in
// them. 0 if nothing is rounded, or the base model is gone. Call it inside `files->serve`.
double share_lost_to_rounding(const GatherOptions& options, const Source& source,
                              const Contents& contents);

}  // namespace riata
