// The dataset that a command asks for, beside the one that is there.
#pragma once

#include <optional>
#include <string>

#include "data/example_rules.h"
#include "data/splits.h"
#include "options/provenance.h"

namespace riata {

class DatasetRequest {
 public:
  // Each reads the input files unless they are untouched since the dataset was made. The first
  // needs no MPI, and the second is collective.
  explicit DatasetRequest(const DataOptions& options);
  DatasetRequest(const DataOptions& options, Inputs inputs, const World& world);

  [[nodiscard]] const Inputs& inputs() const { return inputs_; }
  [[nodiscard]] const ExampleRules& rules() const { return rules_; }
  // But for what follows from the arrays.
  [[nodiscard]] const DatasetInfo& info() const { return info_; }
  // Nothing if there is none that can be opened.
  [[nodiscard]] const std::optional<Dataset>& existing() const { return existing_; }

  // Whether the dataset's record agrees, and this part of its examples is undamaged.
  [[nodiscard]] bool is_met(Portion part) const;
  // For one that isn't met. Throws an InputError if it may not be made, and returns what changes.
  [[nodiscard]] std::string require_replaceable() const;

 private:
  // Returns whether the inputs' contents are known already.
  bool describe();

  const DataOptions* options_;
  Inputs inputs_;
  ExampleRules rules_;
  DatasetInfo info_;
  std::optional<Dataset> existing_;
  std::string unreadable_;  // why a file that is there may not simply be replaced
};

// How a dataset's settings name the contents of its input files.
std::string describe_files(const std::vector<InputFile>& files, const std::string& fingerprint);

// The data options that were given and aren't those that made the dataset; nothing if all are.
std::string options_unlike(const DataOptions& options, const DatasetInfo& dataset);

// Collective. Throws an InputError unless the command's data options, and its --train-file if it
// has one, are those that made the dataset.
void require_as_asked(const DataOptions& options, const DatasetInfo& dataset, const World& world);

// Leaves a note beside a dataset that isn't the run's own, so that no other job rewrites it.
void register_user(const fs::path& dataset, const fs::path& run_dir);

}  // namespace riata
