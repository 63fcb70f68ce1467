#include "cluster/host_memory.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

#include "base/places.h"

namespace riata {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

// The number after `key` at the start of a line. An empty key gives the file's first number.
std::optional<int64_t> read_number(const fs::path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) {
      return number;
    }
  }
  return std::nullopt;
}

// A limit may be on any group above the process's own. Cached files don't count, as they give way.
int64_t spare_in_groups(fs::path folder, const fs::path& group, const char* limit_file,
                        const std::string& used_key) {
  int64_t spare = kUnlimited;
  for (const fs::path& name : group) {
    folder /= name.relative_path();
    if (const auto limit = read_number(folder / limit_file)) {
      spare = std::min(spare, *limit - read_number(folder / "memory.stat", used_key).value_or(0));
    }
  }
  return spare;
}

// On a GH200 the driver makes the GPU's memory a NUMA node with no CPUs, and the kernel counts what
// is free there, or holds cached files, as available.
int64_t spare_on_gpus(const fs::path& root) {
  if (!fs::exists(root / "sys/module/nvidia")) return 0;
  int64_t kibibytes = 0;
  std::error_code missing;
  for (const fs::path& node : fs::directory_iterator(root / "sys/devices/system/node", missing)) {
    const std::string name = node.filename().string();
    if (!name.starts_with("node") || read_number(node / "cpulist")) continue;
    for (const char* key : {" MemFree:", " FilePages:"}) {
      kibibytes += read_number(node / "meminfo", "Node " + name.substr(4) + key).value_or(0);
    }
  }
  return kibibytes * 1024;
}

}  // namespace

int64_t spare_host_memory(const fs::path& root) {
  const auto kibibytes = read_number(root / "proc/meminfo", "MemAvailable:");
  int64_t spare = kibibytes ? *kibibytes * 1024 - spare_on_gpus(root) : kUnlimited;
  const fs::path groups = root / "sys/fs/cgroup";
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::")) {
      spare = std::min(spare, spare_in_groups(groups, group, "memory.max", "anon "));
    } else if (line.find(":memory:") != std::string::npos) {
      spare = std::min(
          spare, spare_in_groups(groups / "memory", group, "memory.limit_in_bytes", "total_rss "));
    }
  }
  return std::max<int64_t>(spare, 0);
}

int64_t job_memory() {
  const auto number = [](const char* name) {
    int64_t value = 0;
    std::istringstream(environment_variable(name).value_or("")) >> value;
    return value;
  };
  // In MiB. Zero stands for the whole node.
  const int64_t granted = std::max(number("SLURM_MEM_PER_NODE"),
                                   number("SLURM_MEM_PER_CPU") * number("SLURM_CPUS_ON_NODE"));
  return std::min(spare_host_memory(), granted > 0 ? granted << 20 : kUnlimited);
}

int64_t address_space_left() {
  std::array<int64_t, 6> pages{};
  std::ifstream statm("/proc/self/statm");
  for (int64_t& count : pages) statm >> count;
  int64_t left = INT64_MAX;
  for (const auto& [resource, used] : {std::pair(RLIMIT_AS, pages[0]), {RLIMIT_DATA, pages[5]}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) continue;
    left = std::min(left, static_cast<int64_t>(limit.rlim_cur) - used * sysconf(_SC_PAGESIZE));
  }
  return std::max<int64_t>(left, 0);
}

void spare_address_space() {
  // It is only advice.
  if (address_space_left() < INT64_MAX) static_cast<void>(mallopt(M_ARENA_MAX, 1));
}

}  // namespace riata
