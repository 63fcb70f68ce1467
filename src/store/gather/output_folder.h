// The folder that gathering writes. It appears whole or not at all, with a record of its source.
#pragma once

#include "store/export_record.h"

namespace riata {

// Use it on one rank.
class OutputFolder {
 public:
  explicit OutputFolder(const fs::path& path);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();  // Removes what wasn't published.

  [[nodiscard]] const fs::path& path() const { return path_; }

  // Throws if writing would replace or move `input`.
  void refuse_to_cover(const fs::path& input) const;

  // Makes an empty folder to write in, beside the final one.
  const fs::path& stage();

  // Puts the staged folder in place, with `record`, to which it adds the files' sizes and the
  // checksums that it lacks. Files of the old folder that aren't a model's stay.
  void publish(ExportRecord record);

 private:
  fs::path path_;
  fs::path staging_;
};

}  // namespace riata
