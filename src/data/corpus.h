// The input files of a step as all its ranks read them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/world.h"
#include "data/record_layout.h"

namespace riata {

// Some files, the same on every rank. Every method is collective.
class Corpus {
 public:
  Corpus(std::vector<InputFile> files, const World& world)
      : world_(world), files_(std::move(files)) {}

  // A hash, in hex, of the files' formats and contents, wherever they lie.
  [[nodiscard]] std::string fingerprint() const;

  // Calls `use` with each of this rank's records, and logs the progress. An error on any rank stops
  // them all. Returns the number of bad records skipped on all ranks.
  int64_t read(const std::vector<ReadOptions>& options,
               const std::function<void(const Record&)>& use) const;

 private:
  const World& world_;
  std::vector<InputFile> files_;
};

// Calls `use` with this rank's share of the texts. Collective.
void for_each_text(const Corpus& corpus, const DataOptions& options,
                   const std::function<void(std::string_view)>& use);

}  // namespace riata
