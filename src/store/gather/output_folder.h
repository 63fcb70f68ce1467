// The folder that gathering writes. It appears whole or not at all, with a record of its source.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "options/options.h"

namespace riata {

struct Provenance {
  std::string source;  // The checkpoint's identity.
  fs::path run_steps;  // Of a Riata checkpoint: the folder that holds the run's steps.
  int64_t step = 0;
  Settings settings;
};

// Use it on one rank.
class OutputFolder {
 public:
  OutputFolder(const fs::path& path, Provenance provenance);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();  // Removes what wasn't published.

  [[nodiscard]] const fs::path& path() const { return path_; }

  // Throws if writing would replace or move `input`.
  void refuse_to_cover(const fs::path& input) const;

  // True if the folder already holds this result. Throws if it holds anything but that or an
  // earlier step of the same run.
  [[nodiscard]] bool is_done() const;

  // Makes an empty folder to write in, beside the final one.
  const fs::path& stage();

  // Puts the staged folder in place. Files of the old one that aren't a model's stay.
  void publish();

 private:
  [[nodiscard]] std::string origin() const;

  fs::path path_;
  fs::path staging_;
  Provenance provenance_;
};

}  // namespace riata
