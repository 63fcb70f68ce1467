#pragma once

#include <optional>
#include <string>
#include <thread>

#include "base/files.h"

namespace riata {

// Keeps a second live job out of a run folder, through the file `lock` in it.
//
// flock says at once whether an owner on the same host lives. Between hosts, cluster file systems
// may ignore it, or hold it long after a node died, so the owner also keeps rewriting the file.
class FolderLock {
 public:
  // Makes the folder if needed. Throws an InputError that names the owner, if one lives.
  FolderLock(const fs::path& folder, const std::string& host);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  bool create();
  void remove_if_abandoned() const;
  void keep_alive(const std::stop_token& stop) const;
  void write_beat(int64_t number) const;

  fs::path path_;
  std::string host_;
  std::string owner_;
  std::optional<File> file_;
  std::jthread heart_;
};

}  // namespace riata
