#include "cluster/world.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cmath>
#include <thread>
#include <utility>

#include "base/error.h"
#include "cluster/progress.h"

namespace riata {
namespace {

constexpr const char* kAllRanks = "the other ranks to get as far";
constexpr std::chrono::microseconds kLongestNap(3200);

int to_count(int64_t size) {
  if (size > INT_MAX) throw Error("a control message of {} bytes is too large for MPI", size);
  return static_cast<int>(size);
}

}  // namespace

void check_mpi(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  if (MPI_Error_string(code, text.data(), &length) != MPI_SUCCESS) length = 0;
  throw Error("{} failed with code {}: {}", call, code,
              std::string_view(text.data(), static_cast<size_t>(length)));
}

Communicator::Communicator(MPI_Comm handle) : handle_(handle) {
  check_mpi(MPI_Comm_rank(handle_, &rank_), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(handle_, &size_), "MPI_Comm_size");
}

Communicator Communicator::duplicate(MPI_Comm parent) {
  MPI_Comm handle = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(parent, &handle), "MPI_Comm_dup");
  return Communicator(handle);
}

Communicator Communicator::node_of(MPI_Comm parent) {
  MPI_Comm handle = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &handle),
            "MPI_Comm_split_type");
  return Communicator(handle);
}

Communicator Communicator::split(MPI_Comm parent, int group, int place) {
  MPI_Comm handle = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(parent, group, place, &handle), "MPI_Comm_split");
  return Communicator(handle);
}

Communicator::Communicator(Communicator&& other) noexcept
    : handle_(std::exchange(other.handle_, MPI_COMM_NULL)),
      rank_(other.rank_),
      size_(other.size_) {}

Communicator::~Communicator() {
  // A destructor can't report a failure, and MPI_Finalize frees whatever is left.
  if (handle_ != MPI_COMM_NULL) static_cast<void>(MPI_Comm_free(&handle_));
}

World::World(Waits waits) : World(Communicator::duplicate(MPI_COMM_WORLD), waits) {}

World::World(Communicator all, Waits waits)
    : all_(std::move(all)), node_(Communicator::node_of(all_.get())), waits_(waits) {}

World World::split(int group, int place) const {
  return {Communicator::split(all_.get(), group, place), waits_};
}

int World::node_leader() const {
  int leader = rank();
  check_mpi(MPI_Bcast(&leader, 1, MPI_INT, 0, node_.get()), "MPI_Bcast");
  return leader;
}

std::string World::host_name() {
  std::array<char, MPI_MAX_PROCESSOR_NAME> name{};
  int length = 0;
  check_mpi(MPI_Get_processor_name(name.data(), &length), "MPI_Get_processor_name");
  return {name.data(), static_cast<size_t>(length)};
}

void World::barrier() const {
  const Waiting waiting(kAllRanks);
  check_mpi(MPI_Barrier(all_.get()), "MPI_Barrier");
}

bool World::meet_within(double seconds) const {
  const Waiting waiting(kAllRanks);
  const auto start = std::chrono::steady_clock::now();
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(MPI_Ibarrier(all_.get(), &request), "MPI_Ibarrier");
  for (std::chrono::microseconds nap(50);; nap = std::min(2 * nap, kLongestNap)) {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done != 0) return true;
    if (std::chrono::steady_clock::now() - start > std::chrono::duration<double>(seconds)) {
      return false;
    }
    std::this_thread::sleep_for(nap);
  }
}

void World::sum(std::span<int64_t> values) const {
  const Waiting waiting(kAllRanks);
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, values.data(), to_count(std::ssize(values)), MPI_INT64_T,
                          MPI_SUM, all_.get()),
            "MPI_Allreduce");
}

int64_t World::sum(int64_t value) const {
  sum(std::span(&value, 1));
  return value;
}

int64_t World::max(int64_t value) const {
  const Waiting waiting(kAllRanks);
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MAX, all_.get()),
            "MPI_Allreduce");
  return value;
}

std::string World::broadcast(std::string text, int from) const {
  const Waiting waiting(kAllRanks);
  int64_t length = std::ssize(text);
  check_mpi(MPI_Bcast(&length, 1, MPI_INT64_T, from, all_.get()), "MPI_Bcast");
  text.resize(static_cast<size_t>(length));
  check_mpi(MPI_Bcast(text.data(), to_count(length), MPI_CHAR, from, all_.get()), "MPI_Bcast");
  return text;
}

std::vector<int64_t> World::all_gather(int64_t value) const {
  const Waiting waiting(kAllRanks);
  std::vector<int64_t> values(static_cast<size_t>(size()));
  check_mpi(MPI_Allgather(&value, 1, MPI_INT64_T, values.data(), 1, MPI_INT64_T, all_.get()),
            "MPI_Allgather");
  return values;
}

std::vector<std::string> World::all_gather(const std::string& text) const {
  const Waiting waiting(kAllRanks);
  std::vector<int> lengths;
  std::vector<int> starts;
  int64_t total = 0;
  for (const int64_t length : all_gather(std::ssize(text))) {
    starts.push_back(to_count(total));
    lengths.push_back(to_count(length));
    total += length;
  }
  std::string joined(static_cast<size_t>(total), '\0');
  check_mpi(MPI_Allgatherv(text.data(), to_count(std::ssize(text)), MPI_CHAR, joined.data(),
                           lengths.data(), starts.data(), MPI_CHAR, all_.get()),
            "MPI_Allgatherv");
  std::vector<std::string> texts;
  texts.reserve(starts.size());
  for (size_t i = 0; i < starts.size(); ++i) texts.push_back(joined.substr(starts[i], lengths[i]));
  return texts;
}

void World::together(const std::function<void()>& work) const {
  int code = 0;
  bool lacks_memory = false;
  std::string message;
  try {
    work();
  } catch (const std::exception& error) {
    code = exit_code(error);
    lacks_memory = dynamic_cast<const OutOfMemory*>(&error) != nullptr;
    message = error.what();
  }
  if (waits_ == Waits::kNapping) static_cast<void>(meet_within(INFINITY));
  const auto first = static_cast<int>(min(code != 0 ? rank() : size()));
  if (first == size()) return;
  message = broadcast(std::move(message), first);
  if (any(rank() == first && code == kExitBadInput)) throw InputError("{}", message);
  if (any(rank() == first && lacks_memory)) throw OutOfMemory("{}", message);
  throw Error("{}", message);
}

void World::on_root(const std::function<void()>& work) const {
  together([&] {
    if (is_root()) work();
  });
}

}  // namespace riata
