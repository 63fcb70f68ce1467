// An allocation's nodes, network and disks.

#include <ATen/ops/zeros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/places.h"
#include "base/random.h"
#include "check/check.h"
#include "comm/gpus.h"
#include "comm/setup.h"

namespace riata {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;
constexpr int64_t kDiskTrialBytes = 64 * kMebibyte;

std::string mpi_library() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  std::string version = text.data();
  std::ranges::replace(version, '\t', ' ');
  return version.substr(0, version.find_first_of(",\n"));
}

std::string describe_node(const World& world) {
  std::string driver;
  std::getline(std::ifstream("/sys/module/nvidia/version"), driver);
  return fmt::format("{} rank(s) of {} thread(s), {} GPU(s) visible, {}", world.local_size(),
                     environment_variable("OMP_NUM_THREADS").value_or("any"), count_visible_gpus(),
                     driver.empty() ? "no NVIDIA driver" : "NVIDIA driver " + driver);
}

void measure_all_reduce(Collectives& collectives, const World& world, at::Device device,
                        int64_t bytes) {
  const at::Tensor values = at::zeros({bytes / 4}, at::TensorOptions(at::kFloat).device(device));
  std::array<double, 3> seconds{};
  for (double& taken : seconds) {
    values.fill_(1);
    collectives.synchronize();
    world.barrier();
    const auto start = Clock::now();
    collectives.all_reduce(values).wait();
    collectives.synchronize();
    world.barrier();
    taken = seconds_since(start);
  }
  if (world.any(values.ne(world.size()).any().item<bool>())) {
    throw Error("an allreduce of {} gave wrong sums; try --collectives ring, and tell the site",
                log::bytes(bytes));
  }
  // What each rank sends, which can be compared with a link's speed.
  const double sent = 2.0 * static_cast<double>(bytes) * (world.size() - 1) / world.size();
  const double best = std::ranges::min(seconds);
  log::info("  {}: {:.2f} ms, {:.2f} GB/s a link", log::bytes(bytes), best * 1e3,
            sent / best / 1e9);
}

// A file that is gone again at the end of the scope.
class TrialFile {
 public:
  explicit TrialFile(const fs::path& path) : file_(path, File::Mode::kCreate) {}
  TrialFile(const TrialFile&) = delete;
  TrialFile& operator=(const TrialFile&) = delete;
  ~TrialFile() {
    std::error_code ignored;
    fs::remove(file_.path(), ignored);
  }

  [[nodiscard]] const File& file() const { return file_; }

 private:
  File file_;
};

// NCCL tells its network only to its log, and reads these variables once.
class NcclLog {
 public:
  NcclLog()
      : trial_(fs::temp_directory_path() /
               fmt::format("riata-nccl-{}-{}", World::host_name(), getpid())) {
    if (setenv("NCCL_DEBUG_FILE", trial_.file().path().c_str(), 1) != 0 ||
        setenv("NCCL_DEBUG", "INFO", 1) != 0 || unsetenv("NCCL_DEBUG_SUBSYS") != 0)
      throw Error("cannot set NCCL's variables");
  }

  // Empty if NCCL hasn't run. A user who had asked for the log gets it.
  [[nodiscard]] std::string network() const {
    constexpr std::string_view kMark = "Using network ";
    const std::string text = read_file(trial_.file().path());
    if (is_wanted_) log::write_info(text);
    const size_t at = text.find(kMark);
    if (at == std::string::npos) return "";
    return text.substr(at + kMark.size(), text.find('\n', at) - at - kMark.size());
  }

 private:
  bool is_wanted_ = lower_case(environment_variable("NCCL_DEBUG").value_or("")) == "info";
  TrialFile trial_;
};

// Tries the nearest folder that exists, so that nothing is left behind.
std::string describe_disk(const fs::path& wanted) {
  fs::path folder = fs::absolute(wanted);
  while (!fs::exists(folder)) folder = folder.parent_path();
  // Some file systems compress, and would make light of zeros.
  std::vector<uint64_t> noise(kDiskTrialBytes / sizeof(uint64_t));
  for (size_t i = 0; i < noise.size(); ++i) noise[i] = scramble(i);

  const TrialFile trial(folder / fmt::format(".riata-check-{}-{}", World::host_name(), getpid()));
  const auto start = Clock::now();
  trial.file().write_at(0, noise.data(), kDiskTrialBytes);
  trial.file().sync();
  return fmt::format("writes {:.0f} MB/s, {} free", kDiskTrialBytes / seconds_since(start) / 1e6,
                     log::bytes(fs::space(folder).available));
}

}  // namespace

void print_by_node(const World& world, const std::function<std::string()>& describe) {
  std::string line;
  world.together([&] {
    if (world.local_rank() == 0) line = fmt::format("  {}: {}", World::host_name(), describe());
  });
  for (const std::string& each : world.all_gather(line)) {
    if (!each.empty()) log::write_info(each);
  }
}

void describe_nodes(const World& world) {
  log::info("{} rank(s) on {} node(s), with {}", world.size(),
            world.sum(world.local_rank() == 0 ? 1 : 0), mpi_library());
  print_by_node(world, [&] { return describe_node(world); });
}

void check_all_reduce(const CheckOptions& options, const World& world, at::Device device) {
  const NcclLog nccl_log;
  const std::unique_ptr<Collectives> collectives = make_collectives(options.comm, world, device);
  if (world.size() == 1) return log::info("allreduce: not measured, since there is one rank");
  const int64_t large = (device.is_cuda() ? 512 : 32) * kMebibyte;
  log::info("allreduce of fp32 between {}, the best of three:", device.is_cuda() ? "GPUs" : "CPUs");
  for (const int64_t bytes : {kMebibyte, large})
    measure_all_reduce(*collectives, world, device, bytes);
  if (world.local_size() == world.size()) return;

  if (world.any(world.local_size() > 1)) {
    log::info("between nodes alone, with each rank of a node on a ring of its own:");
    const World across = world.split(world.local_rank(), world.rank());
    measure_all_reduce(*make_collectives(options.comm, across, device), across, device, large);
  }
  const std::vector<std::string> networks = world.all_gather(nccl_log.network());
  if (networks[0].empty()) return;
  log::info("NCCL's network:");
  print_by_node(world, [&] { return networks[world.rank()]; });
  if (options.require_fabric && std::ranges::count(networks, "Socket") > 0) {
    throw Error(
        "NCCL uses TCP sockets between nodes, and not the site's fabric. Load the site's "
        "NCCL plugin, and rerun with NCCL_DEBUG=INFO to see why it isn't used");
  }
}

void check_disks(const CheckOptions& options, const World& world) {
  log::info("the run folder, {}:", options.run_dir().string());
  print_by_node(world, [&] { return describe_disk(options.run_dir()); });
  if (options.local_dir) {
    log::info("the nodes' own disks, {}:", options.local_dir->string());
    print_by_node(world, [&] { return describe_disk(*options.local_dir); });
  }
}

}  // namespace riata
