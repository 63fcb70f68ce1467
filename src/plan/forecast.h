// All that riata-plan finds out. The arithmetic of memory and time is the engine's own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layout/search.h"
#include "plan/demand.h"
#include "plan/disks.h"
#include "plan/machines.h"
#include "plan/scoring.h"

namespace riata {

// The time that training takes in one layout, and its price.
struct Cost {
  double seconds = 0;
  int64_t time_limit_minutes = 0;  // for sbatch: with a margin, and within the partition's limit
  int64_t jobs = 1;                // of that length
  std::optional<double> service_units;
  std::optional<double> money;
};

struct Forecast {
  Machines machines;
  Demand demand;
  std::string model_name;
  bool is_multimodal = false;
  int64_t parameters = 0;
  int64_t active_parameters = 0;
  int64_t trained_parameters = 0;
  int64_t blocks = 0;

  std::string program;  // if it is asked for
  std::vector<Estimate> layouts;
  Estimate as_given;  // what riata-train would choose with these options
  // The fastest of `layouts` that fits, and the flags that it needs beside the options.
  std::optional<size_t> fastest;
  std::string extra_flags;
  std::optional<Cost> cost;  // of the fastest, if the steps are known
  std::optional<Cost> cost_as_given;

  std::optional<Scoring> scoring;
  double checkpoint = 0;  // bytes
  std::vector<Disk> disks;

  std::vector<std::string> warnings;
  std::string refusal;  // why riata-train would refuse the run, and what would fit
};

Forecast make_forecast(const PlanOptions& options);

// A sentence on the other flags, nodes or LoRA with which the run would fit.
std::string what_would_fit(const Forecast& forecast, const Model& model, const ModelChoice& choice,
                           const LayoutRequest& request);

// Of the batch, the evaluation and the disks.
void add_warnings(Forecast& forecast, const PlanOptions& options);

// The shell command that starts the job, from riata-plan's own arguments. Empty if nothing fits.
std::string submit_command(const Forecast& forecast, const std::vector<std::string>& arguments);

std::string as_text(const Forecast& forecast, const std::string& command);
std::string as_json(const Forecast& forecast, const std::string& command);

}  // namespace riata
