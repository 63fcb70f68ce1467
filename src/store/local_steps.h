// Where a run's checkpoints lie on a node's own disk: LOCAL_DIR/NAME-HASH/ID.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"
#include "cluster/world.h"

namespace riata {

// NAME-HASH. The hash is of the run folder's path.
std::string local_name(const fs::path& run_dir);

// The ID is drawn anew whenever the run starts from step 0, so that what an earlier run left on
// some node is never taken for this run's. Empty if there is none.
inline fs::path local_id_file(const fs::path& run_dir) { return run_dir / "local-id"; }
std::string read_local_id(const fs::path& run_dir);

// Collective. The steps that have a manifest for some rank that `looks`, oldest first.
std::vector<int64_t> steps_on_any_node(const fs::path& checkpoints, bool looks, const World& world);

}  // namespace riata
