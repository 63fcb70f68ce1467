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

constexpr double kSecondsBetweenLooks = 6;
constexpr const char* kQuestion = "?";
constexpr milliseconds kSilenceOfTheDead(15'000);
constexpr milliseconds kTimeToDie(2'000);  // for the ranks of a job that was just killed
constexpr milliseconds kPollTime(100);

// A line each.
struct LockRecord {
  std::string host;
  std::string owner;
  std::string beat;  // a digit, or a rival's question

  void write(const File& file) const {
    const std::string text = fmt::format("{}\n{}\n{}\n", host, owner, beat);
    file.write_at(0, text.data(), text.size());
    file.sync();
  }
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
  heart_ = std::jthread([this](const std::stop_token& stop) { answer_rivals(stop); });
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
    LockRecord{host_, owner_, "0"}.write(*file_);
  } catch (const Error&) {
    fs::remove(path_);
    throw;
  }
  return true;
}

void FolderLock::remove_if_abandoned() const {
  const LockRecord first = read_record(path_);
  bool has_asked = false;
  for (milliseconds waited(0);; waited += kPollTime) {
    if (!fs::exists(fs::symlink_status(path_))) return;
    // A flock that is taken here lasts until the file is gone, so that rivals take turns.
    const File file(path_, File::Mode::kUpdate);
    const LockRecord now = read_record(path_);
    const Flock state = now.host == host_ ? try_flock(file) : Flock::kUnsupported;
    const bool has_answered = has_asked && now.beat != kQuestion;
    if (now.owner != first.owner || has_answered ||
        (state == Flock::kHeldByAnother && waited >= kTimeToDie)) {
      throw InputError("{} is in use by {}; wait for it to end, or use another --run-dir",
                       path_.parent_path().string(), now.owner.empty() ? "another job" : now.owner);
    }
    if (state == Flock::kUnsupported && !now.owner.empty() && !std::exchange(has_asked, true))
      LockRecord{now.host, now.owner, kQuestion}.write(file);
    // An empty file's owner died, or ran out of space, before it could write its name.
    const milliseconds enough = now.owner.empty() ? kTimeToDie : kSilenceOfTheDead;
    if (state == Flock::kTaken || waited >= enough) {
      fs::remove(path_);
      return;
    }
    std::this_thread::sleep_for(kPollTime);
  }
}

void FolderLock::answer_rivals(const std::stop_token& stop) const {
  bool has_warned = false;
  while (sleep_unless_stopped(stop, kSecondsBetweenLooks)) {
    const auto [host, owner, beat] = read_record(path_);
    // A job that was suspended or cut off may wake to find that it was taken for dead.
    if (!owner.empty() && owner != owner_) {
      log::write_error(fmt::format("{} has taken over {}, so this job ends", owner,
                                   path_.parent_path().string()));
      std::_Exit(kExitFailure);
    }
    try {
      if (beat == kQuestion) LockRecord{host_, owner_, "1"}.write(*file_);
    } catch (const Error& error) {
      if (!std::exchange(has_warned, true)) log::warning("{}", error.what());
    }
  }
}

LockOwner LockOwner::of(const fs::path& folder) {
  const LockRecord record = read_record(folder / "lock");
  const auto word_after = [&](std::string_view label) {
    const size_t at = record.owner.find(label);
    const std::string rest = at == std::string::npos ? "" : record.owner.substr(at + label.size());
    return rest.substr(0, rest.find(' '));
  };
  return {record.host, record.owner.starts_with("job ") ? word_after("job ") : "",
          static_cast<int>(std::strtol(word_after("process ").c_str(), nullptr, 10))};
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
