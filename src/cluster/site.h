// What jobs/sites/NAME.toml says of a cluster. docs/clusters.md lists the keys.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/files.h"

namespace riata {

// Sizes are in bytes and rates in bytes a second. A fact that isn't known is absent.
struct Partition {
  std::string name;
  std::string select;  // the sbatch flags that stand in for -p
  int gpus = 0;
  int cores = 0;
  std::string gpu;
  bool bf16 = true;
  bool fp8 = true;
  std::optional<double> gpu_memory, gpu_flops, gpu_link, network;
  std::optional<double> memory, local_disk;
  std::optional<double> min_nodes, max_nodes, max_hours;
  std::optional<double> max_running_jobs, max_submitted_jobs;
  std::optional<double> service_units;  // a node-hour

  // Throws InputError unless a job may have so many.
  void check_nodes(int64_t nodes) const;
  [[nodiscard]] std::optional<int64_t> most_minutes() const;
};

struct Site {
  // `name` is one of jobs/sites, or a file's path. Throws InputError.
  explicit Site(const std::string& name);

  // A site that lists no partitions takes any name, and knows nothing of it.
  [[nodiscard]] Partition partition(const std::optional<std::string>& name) const;
  // The script that submits a fine-tune there.
  [[nodiscard]] fs::path job_script(const Partition& partition) const;

  fs::path file;
  std::string title;
  std::string default_partition, cpu_partition, gather_partition;
  bool request_gpus = true;
  std::optional<double> scratch_quota;
  double minimum_charge_hours = 0;
  std::map<std::string, Partition> partitions;
};

// jobs/ of this installation or checkout.
fs::path jobs_folder();

}  // namespace riata
