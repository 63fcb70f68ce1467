// Finds out what kind of checkpoint some folders hold, and lists it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/checkpoint.h"
#include "store/gather/options.h"

namespace riata {

struct Location {
  std::vector<fs::path> folders;
  std::string file;        // If the user named one file of weights.
  fs::path run_steps;      // If they named a run and not a step: its checkpoints/ folder.
  int64_t run_length = 0;  // The steps that were asked of that run, once it has finished.
};

// The folder of the last step that has a manifest.
std::optional<fs::path> newest_complete(const fs::path& steps);

// Collective.
Location locate_checkpoint(const GatherOptions& options, const World& world);

struct Source {
  std::string kind;
  std::shared_ptr<Files> files;
  Catalog catalog;  // Riata's has the optimiser's tensors too.
  std::vector<StoredTensor> weights;
  std::map<std::string, DType> export_dtypes;
  SideFiles side_files;
  std::optional<CheckpointInfo> run;  // Only for Riata's own.
  std::string run_id;
  bool has_own_names = false;  // So they must be seen to be the model's.
};

// Collective.
Source open_source(const GatherOptions& options, const Location& location,
                   const std::shared_ptr<Files>& files);

// Differs between checkpoints. Call it inside `files->serve`.
std::string identify(const Source& source);

}  // namespace riata
