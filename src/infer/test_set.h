// The examples that riata-eval scores: those that a dataset holds out, or those of --eval-file.
#pragma once

#include <optional>
#include <string>

#include "cluster/world.h"
#include "data/dataset.h"
#include "infer/options.h"

namespace riata {

class TestSet {
 public:
  // Collective. Files that the run's dataset doesn't hold are read with its data options, as far
  // as no others are given, into a dataset that lasts as long as this.
  TestSet(const InferOptions& options, const ModelChoice& model, const World& world);
  TestSet(const TestSet&) = delete;
  TestSet& operator=(const TestSet&) = delete;
  ~TestSet();

  [[nodiscard]] const Dataset& dataset() const { return dataset_.value(); }
  // That of the run's dataset, if this stands in for its held-out examples.
  [[nodiscard]] const std::string& fingerprint() const {
    return lost_fingerprint_.empty() ? dataset().info().fingerprint : lost_fingerprint_;
  }
  // Fit for a file's name.
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  void make(Options options, const ModelChoice& model, const World& world);

  std::optional<Dataset> dataset_;
  std::string name_ = "held-out";
  std::string lost_fingerprint_;
  fs::path temporary_;  // on rank 0
};

// The same wherever the files lie, and whatever is trained on beside them.
std::string identify_test_set(const Settings& dataset_settings, const std::string& fingerprint);

}  // namespace riata
