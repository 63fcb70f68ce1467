#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace riata {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

int open_flags(File::Mode mode) {
  if (mode == File::Mode::kRead) return O_RDONLY;
  return O_RDWR | O_CREAT | (mode == File::Mode::kCreate ? O_TRUNC : 0);
}

fs::path with_suffix(const fs::path& path, std::string_view suffix) {
  return fs::path(path.has_filename() ? path : path.parent_path()).concat(suffix);
}

}  // namespace

File::File(fs::path path, Mode mode)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), open_flags(mode) | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0) return;
  if (mode == Mode::kRead) throw InputError("cannot read {}: {}", path_.string(), last_error());
  throw Error("cannot write {}: {}", path_.string(), last_error());
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

// Write errors that a file system defers are reported by sync().
File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint64_t File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) {
    throw Error("cannot read {}: {}", path_.string(), last_error());
  }
  if (S_ISDIR(status.st_mode)) throw InputError("{} is a folder; name a file", path_.string());
  return static_cast<uint64_t>(status.st_size);
}

void File::read_at(uint64_t offset, void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(data) + done, size - done,
                                static_cast<off_t>(offset + done));
    if (count > 0) {
      done += static_cast<size_t>(count);
    } else if (count == 0) {
      throw InputError("{} is cut short: it should hold at least {} bytes; copy it again",
                       path_.string(), offset + size);
    } else if (errno != EINTR) {
      throw Error("cannot read {}: {}", path_.string(), last_error());
    }
  }
}

void File::write_at(uint64_t offset, const void* data, size_t size) const {
  for (size_t done = 0; done < size;) {
    const ssize_t count = pwrite(descriptor_, static_cast<const char*>(data) + done, size - done,
                                 static_cast<off_t>(offset + done));
    if (count >= 0) {
      done += static_cast<size_t>(count);
    } else if (errno != EINTR) {
      throw Error("cannot write {}: {}", path_.string(), last_error());
    }
  }
}

// EINVAL comes from file systems that can't sync a folder.
void File::sync() const {
  if (fsync(descriptor_) != 0 && errno != EINVAL) {
    throw Error("cannot write {}: {}", path_.string(), last_error());
  }
}

std::string read_file(const fs::path& path, uint64_t limit) {
  const File file(path);
  const uint64_t size = file.size();
  if (size > limit) {
    throw InputError(
        "{} holds {}, over the limit of {} for such a file; check that it is the one "
        "you meant",
        path.string(), log::bytes(size), log::bytes(limit));
  }
  std::string content(size, '\0');
  file.read_at(0, content.data(), content.size());
  return content;
}

void write_file_atomically(const fs::path& path, std::string_view content) {
  const File file(partial_path(path), File::Mode::kCreate);
  try {
    file.write_at(0, content.data(), content.size());
    file.sync();
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(file.path(), ignored);
    throw;
  }
  publish(file.path(), path);
}

fs::path resolved(const fs::path& path) {
  const fs::path full = fs::weakly_canonical(fs::absolute(path));
  return full.has_filename() ? full : full.parent_path();
}

bool lies_within(const fs::path& path, const fs::path& folder) {
  const fs::path outer = resolved(folder);
  const fs::path inner = resolved(path);
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

fs::path partial_path(const fs::path& path) { return with_suffix(path, ".partial"); }

void publish(const fs::path& partial, const fs::path& path) {
  // rename() can't replace a folder that holds files, so the old one steps aside first.
  const bool replaces_folder = fs::is_directory(partial) && fs::is_directory(path);
  const fs::path replaced = with_suffix(path, ".replaced");
  if (replaces_folder) {
    fs::remove_all(replaced);
    fs::rename(with_suffix(path, ""), replaced);
  }
  fs::rename(partial, path);
  File(fs::absolute(partial).parent_path()).sync();
  if (replaces_folder) fs::remove_all(replaced);
}

}  // namespace riata
