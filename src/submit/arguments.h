// What riata-submit is asked for, and the runs that this makes.
#pragma once

#include "base/process.h"
#include "options/options.h"

namespace riata {

struct SubmitOptions : Options {
  std::optional<std::string> site = if_given("site");
  std::optional<std::string> partition = if_given("partition");
  std::optional<std::string> cpu_partition = if_given("cpu_partition");
  std::optional<std::string> time = if_given("time");
  std::string cpu_time = text("cpu_time");
  std::optional<std::string> account = if_given("account");
  int64_t nodes = given("nodes") ? integer("nodes") : 1;
  std::optional<int64_t> gpus = if_given<int64_t>("gpus");
  std::optional<int64_t> chain = if_given<int64_t>("chain");
  std::optional<int64_t> runs_per_node = if_given<int64_t>("runs_per_node");
  Words sbatch = list("sbatch");
  Words sweep = list("sweep");
  bool check = flag("check");
  bool dry_run = flag("dry_run");
  fs::path dataset = if_given("dataset").value_or(run_dir() / "data.h5");
};

struct Arguments {
  explicit Arguments(const Words& words);

  // With one run's own flags.
  [[nodiscard]] Options options(const Words& of_run = {}) const;

  Words for_job;
  Words for_submit;
};

struct Run {
  fs::path folder;
  fs::path dataset;
  Words flags;        // in a sweep, --run-dir= and then all else that sets it apart
  std::string shape;  // runs that agree in this have the same plan
};

// One for each combination of --sweep, or else just one.
std::vector<Run> runs_of(const Arguments& arguments, const SubmitOptions& options);

// riata-NAME-HASH
std::string job_name(const fs::path& run_dir);

}  // namespace riata
