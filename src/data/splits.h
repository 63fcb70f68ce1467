// Which input files are trained on, and which are held out.
#pragma once

#include <string>
#include <vector>

#include "cluster/world.h"
#include "data/input_files.h"
#include "data/options.h"

namespace riata {

struct Inputs {
  std::vector<InputFile> train;
  std::vector<InputFile> eval;
  // For the step that reads them to say.
  std::vector<std::string> notes;
  std::vector<std::string> losses;
};

// Applies --train-file and --eval-file. A folder's files are split by their names, and a held-out
// file is taken out of those trained on.
Inputs find_inputs(const DataOptions& options);

// Collective. Rank 0 alone searches the folders, and only it has the notes and losses.
Inputs find_inputs(const DataOptions& options, const World& world);

}  // namespace riata
