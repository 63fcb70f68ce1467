#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/files.h"

namespace riata {

// A folder for one test, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = (fs::temp_directory_path() / "riata-test-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw Error("cannot create {}", name);
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

  // Returns the new file's path.
  fs::path write(const fs::path& name, std::string_view content) {
    fs::create_directories((path_ / name).parent_path());
    write_file_atomically(path_ / name, content);
    return path_ / name;
  }

 private:
  fs::path path_;
};

}  // namespace riata
