#pragma once

#include "base/files.h"

namespace riata {

// Writes report.html in the folder of a running or finished run. The page needs no other file.
// Then repeats what the steps have warned of. `model` is where the run's is gathered.
void write_report(const fs::path& run_dir, const fs::path& model);

}  // namespace riata
