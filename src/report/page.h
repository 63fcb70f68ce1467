#pragma once

#include "base/files.h"

namespace riata {

// Writes report.html in the folder of a running or finished run. The page needs no other file.
void write_report(const fs::path& run_dir);

}  // namespace riata
