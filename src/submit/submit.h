#pragma once

#include "submit/arguments.h"

namespace riata {

// Checks everything first. If sbatch then refuses a job, those before it are withdrawn.
void submit(const Arguments& arguments);

}  // namespace riata
