#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "report/run_files.h"
#include "report/tensorboard.h"
#include "tasks/criterion.h"

namespace riata {

struct StepRecord {
  int64_t step = 0;
  double epoch = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  double seconds = 0;
  double mfu = 0;  // model FLOP utilisation, from 0 to 1
  int64_t peak_memory_bytes = 0;
  std::optional<double> loss_scale;  // fp16 only
  bool skipped = false;
  std::vector<double> imbalance;  // of each layer of experts
  std::optional<double> aux_loss;
  Figures figures;  // the task's own
};

// Writes metrics.jsonl, TensorBoard's events and the progress lines. Only rank 0 has one.
class Metrics {
 public:
  // Keeps the lines up to the step that the run resumes from, if it does.
  Metrics(const fs::path& run_dir, std::optional<int64_t> resumed_step, int64_t total_steps,
          std::optional<int64_t> logging_steps);

  void record_step(const StepRecord& record);
  void record_eval(int64_t step, const Figures& figures, bool has_perplexity);

 private:
  void append(std::string_view line);
  void print_progress(const StepRecord& record);

  File file_;
  uint64_t size_;
  EventFile events_;
  int64_t total_steps_;
  std::optional<int64_t> logging_steps_;
  bool has_printed_ = false;
  // Since the last progress line.
  struct {
    int64_t steps = 0;
    int64_t tokens = 0;
    double seconds = 0;
    double loss = 0;
    double seconds_at_peak = 0;
    Figures figures;
  } recent_;
};

}  // namespace riata
