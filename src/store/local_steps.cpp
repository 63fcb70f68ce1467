#include "store/local_steps.h"

#include <fmt/format.h>

#include <set>
#include <sstream>

#include "base/hash.h"
#include "store/checkpoint.h"

namespace riata {

std::string local_name(const fs::path& run_dir) {
  const fs::path folder = resolved(run_dir);
  return fmt::format("{:.100}-{:.8}", folder.filename().string(),
                     to_hex(hash_text(folder.string())));
}

// The ID becomes part of a path, so anything else in its file counts as none.
std::string read_local_id(const fs::path& run_dir) {
  const fs::path file = local_id_file(run_dir);
  const std::string id = fs::exists(file) ? read_file(file).substr(0, 16) : "";
  return id.find_first_not_of("0123456789abcdef") == std::string::npos ? id : "";
}

std::vector<int64_t> steps_on_any_node(const fs::path& checkpoints, bool looks,
                                       const World& world) {
  std::string own;
  world.together([&] {
    if (!looks) return;
    for (const CheckpointFolder& folder : list_checkpoints(checkpoints)) {
      if (folder.has_manifest) own += fmt::format("{} ", folder.step);
    }
  });
  std::set<int64_t> steps;
  for (const std::string& listing : world.all_gather(own)) {
    std::istringstream words(listing);
    for (int64_t step = 0; words >> step;) steps.insert(step);
  }
  return {steps.begin(), steps.end()};
}

}  // namespace riata
