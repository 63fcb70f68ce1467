#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/files.h"
#include "cluster/world.h"

namespace riata {

// Keeps a second live job out of a run folder, through the file `lock` in it.
//
// flock says at once whether an owner on the same host lives. Between hosts, cluster file systems
// may ignore it, or hold it long after a node died, so a rival asks in the file, and the owner, who
// otherwise only reads it, answers there.
class FolderLock {
 public:
  // Makes the folder if needed, and removes it again if it stays empty. Throws an InputError that
  // names the owner, if one lives.
  FolderLock(const fs::path& folder, const std::string& host);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  bool create();
  void remove_if_abandoned() const;
  void answer_rivals(const std::stop_token& stop) const;

  fs::path path_;
  std::string host_;
  std::string owner_;
  bool made_folder_ = false;
  std::optional<File> file_;
  std::jthread heart_;
};

// Who last held a folder's lock, dead or alive. All empty if there is none.
struct LockOwner {
  static LockOwner of(const fs::path& folder);

  std::string host;
  std::string job;  // Slurm's id, if any
  int process = 0;
};

// Collective; rank 0 holds the lock. A folder that can't be written needs none.
std::unique_ptr<FolderLock> lock_folder(const fs::path& folder, const World& world);

inline bool is_locked(const fs::path& folder) { return fs::exists(folder / "lock"); }

}  // namespace riata
