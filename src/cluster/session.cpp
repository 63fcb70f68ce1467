#include "cluster/session.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "base/places.h"
#include "cluster/host_memory.h"

namespace riata {
namespace {

// How long a rank that has failed waits for the others to fail too.
constexpr std::chrono::seconds kGrace{5};

// Where a launcher tells each task how many it started, and which of them this is.
struct Launcher {
  const char* name;
  const char* tasks;
  const char* task;
};

// Slurm is last, since the others use srun to start one daemon a node.
constexpr std::array kLaunchers{
    Launcher{"Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
    Launcher{"The launcher", "PMI_SIZE", "PMI_RANK"},
    Launcher{"Hydra", "MPI_LOCALNRANKS", "MPI_LOCALRANKID"},
    Launcher{"Slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"}};

// Another MPI's launcher, or srun without a working MPI plugin, starts N worlds of one rank, which
// would each train alone.
void check_launch(const World& world) {
  const auto* launcher = std::ranges::find_if(kLaunchers, [](const Launcher& candidate) {
    return environment_variable(candidate.tasks).has_value();
  });
  if (launcher == kLaunchers.end()) return;
  const int tasks = std::stoi(environment_variable(launcher->tasks).value_or("0"));
  if (tasks <= world.size()) return;
  // Every task takes itself for rank 0, so all but the launcher's first keep quiet.
  if (environment_variable(launcher->task).value_or("0") != "0") {
    static_cast<void>(std::signal(SIGTERM, SIG_IGN));  // as below
    std::this_thread::sleep_for(kGrace);
    std::_Exit(kExitBadInput);
  }
  throw InputError(
      "{} started {} tasks, but MPI sees only {}: the launcher doesn't match the MPI that Riata "
      "was built with; use srun --mpi=pmix, or that MPI's mpirun",
      launcher->name, tasks, world.size());
}

bool all_ranks_failed(const Communicator& errors) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (MPI_Ibarrier(errors.get(), &request) != MPI_SUCCESS) return false;
  for (const auto end = Clock::now() + kGrace; Clock::now() < end;) {
    int done = 0;
    if (MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS) return false;
    if (done != 0) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

// Tells the higher ranks that this one failed, and learns whether a lower one did.
bool lower_rank_failed(const Communicator& errors) {
  for (int rank = errors.rank() + 1; rank < errors.size(); ++rank) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (MPI_Isend(nullptr, 0, MPI_CHAR, rank, 0, errors.get(), &request) != MPI_SUCCESS) break;
    if (MPI_Request_free(&request) != MPI_SUCCESS) break;
  }
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    int found = 0;
    if (MPI_Iprobe(MPI_ANY_SOURCE, 0, errors.get(), &found, MPI_STATUS_IGNORE) != MPI_SUCCESS)
      break;
    if (found != 0) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

int report(const std::exception& error, const Communicator& errors) {
  if (all_ranks_failed(errors)) {
    if (errors.rank() == 0) log::write_error(error.what());
    return exit_code(error);
  }
  if (lower_rank_failed(errors)) {
    std::this_thread::sleep_for(kGrace);
  } else {
    log::write_error(
        fmt::format("{} (rank {} on {})", error.what(), errors.rank(), World::host_name()));
  }
  end_job(exit_code(error));
}

// Across nodes, older MPICH on UCX can hang in MPI_Finalize: a rank that has closed its own
// connections stops answering those that are still closing theirs. It can't get that far ahead if
// it has written to every rank, and none is inside MPI when the closing begins.
void prepare_to_finalize() {
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40200000
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  check_mpi(MPI_Get_library_version(version.data(), &length), "MPI_Get_library_version");
  if (std::string_view(version.data()).find("ch4:ucx") == std::string_view::npos) return;
  const World world;
  const int size = world.size();
  if (world.local_size() == size) return;
  for (int distance = 1; distance < size; ++distance) {
    check_mpi(MPI_Sendrecv(nullptr, 0, MPI_CHAR, (world.rank() + distance) % size, 0, nullptr, 0,
                           MPI_CHAR, (world.rank() + size - distance) % size, 0,
                           world.communicator(), MPI_STATUS_IGNORE),
              "MPI_Sendrecv");
  }
  world.barrier();
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
#endif
}

int run_and_report(const std::function<void(const World&)>& work, int thread_level) {
  check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  const Communicator errors = Communicator::duplicate(MPI_COMM_WORLD);
  const World world;
  if (!world.is_root()) log::silence();
  try {
    check_launch(world);
    if (thread_level < MPI_THREAD_MULTIPLE) {
      throw Error(
          "this MPI doesn't offer MPI_THREAD_MULTIPLE; load one that does (for MVAPICH2, "
          "set MV2_ENABLE_AFFINITY=0)");
    }
    work(world);
    return 0;
  } catch (const StoppedEarly&) {
    return kExitRunAgain;
  } catch (const std::exception& error) {
    return report(error, errors);
  }
}

std::atomic<int> received = 0;  // the last signal to stop

}  // namespace

void catch_stop_signals(bool also_interrupt) {
  struct sigaction action{};
  action.sa_handler = [](int signal) { received = signal; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM, also_interrupt ? SIGINT : SIGTERM}) {
    if (sigaction(signal, &action, nullptr) != 0) throw Error("cannot catch signal {}", signal);
  }
}

int stop_signal() { return received; }

void end_job(int code) {
  static_cast<void>(MPI_Abort(MPI_COMM_WORLD, code));
  std::_Exit(code);
}

int run_in_world(const std::function<void(const World&)>& work) {
  try {
    spare_address_space();
    // Cray's MPI_Init aborts if this is on, as it is by default, without its GPU library linked in.
    // MPI never sees GPU memory here.
    if (setenv("MPICH_GPU_SUPPORT_ENABLED", "0", 1) != 0) throw Error("cannot set a variable");
    int thread_level = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_level), "MPI_Init");
    const int code = run_and_report(work, thread_level);
    // srun -K ends the other ranks when the first exits, which would turn their code into 143.
    static_cast<void>(std::signal(SIGTERM, SIG_IGN));
    prepare_to_finalize();
    check_mpi(MPI_Finalize(), "MPI_Finalize");
    return code;
  } catch (const std::exception& error) {
    log::write_error(error.what());
    return kExitFailure;
  }
}

}  // namespace riata
