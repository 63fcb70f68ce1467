#include "cluster/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/places.h"

namespace riata {
namespace {

using std::chrono::milliseconds;

constexpr double kSecondsBetweenBeats = 4;
constexpr milliseconds kSilenceOfTheDead(15'000);
constexpr milliseconds kTimeToDie(2'000);  // for the ranks of a job that was just killed
constexpr milliseconds kPollTime(100);

// A line each.
struct LockRecord {
  std::string host;
  std::string owner;
  std::string beat;

  bool operator==(const LockRecord&) const = default;
};

// Opening the file anew makes NFS fetch it.
LockRecord read_record(const fs::path& path) {
  LockRecord record;
  std::ifstream file(path);
  for (std::string* line : {&record.host, &record.owner, &record.beat}) std::getline(file, *line);
  return record;
}

enum class Flock : uint8_t { kTaken, kHeldByAnother, kUnsupported };

Flock try_flock(const File& file) {
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) return Flock::kTaken;
  return errno == EWOULDBLOCK ? Flock::kHeldByAnother : Flock::kUnsupported;
}

}  // namespace

FolderLock::FolderLock(const fs::path& folder, const std::string& host)
    : path_(folder / "lock"), host_(host), owner_(fmt::format("process {} on {}", getpid(), host)) {
  if (const auto job = environment_variable("SLURM_JOB_ID")) {
    owner_ = fmt::format("job {} ({})", *job, owner_);
  }
  std::error_code error;
  made_folder_ = fs::create_directories(folder, error);
  if (error)
    throw InputError("cannot make {}: {}; check --run-dir", folder.string(), error.message());
  while (!create()) remove_if_abandoned();
  heart_ = std::jthread([this](const std::stop_token& stop) { keep_alive(stop); });
}

FolderLock::~FolderLock() {
  heart_.request_stop();
  heart_.join();
  // The next job takes over a file that couldn't be removed.
  std::error_code ignored;
  if (read_record(path_).owner == owner_) fs::remove(path_, ignored);
  if (made_folder_) fs::remove(path_.parent_path(), ignored);
}

bool FolderLock::create() {
  const int descriptor = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    if (errno == EEXIST) return false;
    throw Error("cannot write {}: {}", path_.string(), std::generic_category().message(errno));
  }
  close(descriptor);
  // A rival that is looking at the new file holds the flock only for a moment.
  file_.emplace(path_, File::Mode::kUpdate);
  while (try_flock(*file_) == Flock::kHeldByAnother) std::this_thread::sleep_for(kPollTime);
  try {
    write_beat(0);
  } catch (const Error&) {
    fs::remove(path_);
    throw;
  }
  return true;
}

void FolderLock::remove_if_abandoned() const {
  const LockRecord first = read_record(path_);
  for (milliseconds waited(0);; waited += kPollTime) {
    const LockRecord now = read_record(path_);
    if (!fs::exists(fs::symlink_status(path_))) return;
    // A flock that is taken here lasts until the file is gone, so that rivals take turns.
    const File file(path_, File::Mode::kUpdate);
    const Flock state = now.host == host_ ? try_flock(file) : Flock::kUnsupported;
    if (now != first || (state == Flock::kHeldByAnother && waited >= kTimeToDie)) {
      throw InputError("{} is in use by {}; wait for it to end, or use another --run-dir",
                       path_.parent_path().string(), now.owner.empty() ? "another job" : now.owner);
    }
    // An empty file's owner died, or ran out of space, before it could write its name.
    const milliseconds enough = now.owner.empty() ? kTimeToDie : kSilenceOfTheDead;
    if (state == Flock::kTaken || waited >= enough) {
      fs::remove(path_);
      return;
    }
    std::this_thread::sleep_for(kPollTime);
  }
}

void FolderLock::keep_alive(const std::stop_token& stop) const {
  bool has_warned = false;
  for (int64_t beat = 1; sleep_unless_stopped(stop, kSecondsBetweenBeats); ++beat) {
    // A job that was suspended or cut off may wake to find that it was taken for dead.
    if (const std::string owner = read_record(path_).owner; !owner.empty() && owner != owner_) {
      log::write_error(fmt::format("{} has taken over {}, so this job ends", owner,
                                   path_.parent_path().string()));
      std::_Exit(kExitFailure);
    }
    try {
      write_beat(beat);
    } catch (const Error& error) {
      if (!std::exchange(has_warned, true)) log::warning("{}", error.what());
    }
  }
}

void FolderLock::write_beat(int64_t number) const {
  const std::string text = fmt::format("{}\n{}\n{}\n", host_, owner_, number);
  file_->write_at(0, text.data(), text.size());
  file_->sync();
}

std::unique_ptr<FolderLock> lock_folder(const fs::path& folder, const World& world) {
  std::unique_ptr<FolderLock> lock;
  world.on_root([&] {
    if (fs::is_directory(folder) && access(folder.c_str(), W_OK) != 0) return;
    lock = std::make_unique<FolderLock>(folder, World::host_name());
  });
  return lock;
}

}  // namespace riata
