// Several runs at once: finding them, and one page that overlays them.
#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace riata {

bool is_run_folder(const fs::path& folder);

// Each name is a run's folder, a folder of runs or of sweeps, a recipe, or the name of one of the
// default folders. With no name, it is the current folder or else all of those.
std::vector<fs::path> find_runs(const std::vector<std::string>& names);

void write_comparison(const std::vector<fs::path>& runs, const fs::path& page);

}  // namespace riata
