#pragma once

#include <cstdint>

#include "base/files.h"

namespace riata {

// The bytes that this node's ranks can still take together: what the kernel has available, or what
// the job's control group leaves (Slurm's --mem), if that is less. Tests give another `root`.
int64_t spare_host_memory(const fs::path& root = "/");

// What the job's processes on this node may use in all: that, or the memory that Slurm granted if
// it is less.
int64_t job_memory();

}  // namespace riata
