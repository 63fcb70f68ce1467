// What a run folder holds, as far as a report shows it. Any file may be missing or still growing.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "options/options.h"
#include "report/launches.h"

namespace riata {

inline constexpr std::string_view kMetricsName = "metrics.jsonl";

struct Point {
  double step = 0;
  double value = 0;
};
using Series = std::vector<Point>;  // of finite values

struct History {
  Series loss, eval_loss, learning_rate, grad_norm, tokens_a_second, memory_gib;
  std::vector<Series> imbalance;          // of each layer of experts
  std::map<std::string, Series> figures;  // a task's own, and each source's loss, by their keys
  int64_t last_step = 0;
  int64_t skipped_steps = 0;
  double tokens = 0;
  double seconds = 0;
};

struct Sample {
  std::string prompt;
  std::string prediction;
  std::string reference;
};

struct Evaluation {
  std::string model;
  std::string test_set;
  std::vector<std::pair<std::string, double>> scores;
  std::vector<Sample> samples;  // the first few
};

struct RunFiles {
  // Throws an InputError if the folder holds neither metrics nor scores.
  RunFiles(const fs::path& run_dir, const fs::path& model);

  History history;
  std::vector<Launch> launches;
  std::optional<Evaluation> evaluation;
  std::optional<Evaluation> evaluation_before;  // of the model that the run started from
  std::vector<Evaluation> other_test_sets;      // of the same model
  std::optional<int64_t> exported_step;
  Settings made_from;
  std::vector<std::string> losses;
  std::string recipe;
};

}  // namespace riata
