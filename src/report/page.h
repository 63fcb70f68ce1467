#pragma once

#include "base/files.h"
#include "report/markup.h"

namespace riata {

Markup begin_page(const std::string& title, const Markup& note);
// Unless it is empty.
void add_section(Markup& page, std::string_view title, const Markup& content);

// Writes report.html in the folder of a running or finished run. The page needs no other file.
// Then repeats what the steps have warned of. `model` is where the run's is gathered.
void write_report(const fs::path& run_dir, const fs::path& model);

}  // namespace riata
