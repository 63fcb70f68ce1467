#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace riata {

namespace fs = std::filesystem;

// An open file. Reads and writes are whole or throw, and may come from several threads.
class File {
 public:
  enum class Mode : uint8_t {
    kRead,
    kCreate,  // empties the file
    kUpdate,  // creates the file if needed, and keeps what it holds
  };

  explicit File(fs::path path, Mode mode = Mode::kRead);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] uint64_t size() const;
  void read_at(uint64_t offset, void* data, size_t size) const;
  void write_at(uint64_t offset, const void* data, size_t size) const;
  void sync() const;

 private:
  fs::path path_;
  int descriptor_ = -1;
};

// Refuses a file larger than `limit` bytes.
std::string read_file(const fs::path& path, uint64_t limit = uint64_t{256} << 20);

// After a crash, `path` holds either what it held before or all of `content`.
void write_file_atomically(const fs::path& path, std::string_view content);

// Absolute, without links, dots or a closing slash. The path needn't exist.
fs::path resolved(const fs::path& path);
// Whether `path` is `folder`, or somewhere under it.
bool lies_within(const fs::path& path, const fs::path& folder);

// Where a file or folder is built before `publish` gives it its name.
fs::path partial_path(const fs::path& path);

// Renames a finished, synced file or folder into place, replacing what is there.
void publish(const fs::path& partial, const fs::path& path);

}  // namespace riata
