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

// What ulimit -v and -d still let this process map.
int64_t address_space_left();

// Under such a limit, keeps malloc from reserving 64 MiB for each thread. Call it before any
// starts.
void spare_address_space();

}  // namespace riata
