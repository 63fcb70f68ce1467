// The files of one model or checkpoint, in several folders or on several nodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/log.h"

namespace riata {

class World;
class FileExchange;

using FileId = uint32_t;

// Knows which files exist, by their names relative to the folders, and reads them wherever they
// are. Only listed files can be read, so no name in a checkpoint reaches outside it.
// Not thread-safe.
class Files {
 public:
  // Where a whole copy of a file is.
  struct Copy {
    int rank = 0;
    size_t folder = 0;
  };

  // Lists `folders` on this rank, and their subfolders down to `depth`. Absent ones are empty.
  Files(std::vector<fs::path> folders, int depth);

  // Collective: lists the same paths on every rank. Files of other ranks can be read in `serve`.
  Files(const World& world, std::vector<fs::path> folders, int depth);

  Files(const Files&) = delete;
  Files& operator=(const Files&) = delete;
  ~Files();

  [[nodiscard]] FileId count() const { return static_cast<FileId>(entries_.size()); }
  [[nodiscard]] std::optional<FileId> find(std::string_view name) const;
  [[nodiscard]] const std::string& name(FileId file) const { return entries_.at(file).name; }
  [[nodiscard]] uint64_t size(FileId file) const { return entries_.at(file).size; }

  // This rank's own come first. Where copies differ in size, the shorter are left out.
  [[nodiscard]] const std::vector<Copy>& copies(FileId file) const;

  // For messages: the file's path, after its host if it is elsewhere; and all the folders.
  [[nodiscard]] std::string describe(FileId file, size_t copy = 0) const;
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] const std::string& host(int rank) const;
  [[nodiscard]] const fs::path& folder(const Copy& copy) const { return folders_[copy.folder]; }

  // Every file has one owner among the ranks that hold it, for work that is needed only once.
  [[nodiscard]] bool owns(FileId file) const { return entries_.at(file).owner == rank_; }
  [[nodiscard]] fs::path path(FileId file, size_t copy = 0) const;

  // Throws InputError if the file ends too soon.
  void read(FileId file, uint64_t offset, std::span<std::byte> out, size_t copy = 0);
  std::string read_text(FileId file, uint64_t offset, uint64_t size);
  std::string read_text(FileId file, uint64_t size_limit);

  // Collective: runs `work`, and answers other ranks' reads until all have finished theirs.
  // If `work` throws on any rank, all throw. `work` must not call a collective.
  void serve(const std::function<void()>& work);
  // The same, and returns what `work` returned on each rank.
  std::vector<std::string> share(const std::function<std::string()>& work);
  // Answers other ranks, if there are any, until `done`, or once. Reads do so by themselves, so
  // this is for work that goes long without one.
  void answer_until(const std::function<bool()>& done);
  void answer_requests();

 private:
  struct Entry {
    std::string name;
    uint64_t size = 0;
    std::vector<Copy> copies;
    int owner = 0;
  };

  void merge(const std::vector<std::string>& listings);
  void read_here(FileId file, size_t folder, uint64_t offset, std::span<std::byte> out);

  std::vector<fs::path> folders_;
  std::vector<Entry> entries_;  // Sorted by name.
  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::map<std::pair<FileId, size_t>, File> open_;
  std::unique_ptr<FileExchange> exchange_;
};

}  // namespace riata
