// Writes data.h5 from every rank's spool, with parallel HDF5.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "cluster/world.h"
#include "data/dataset.h"
#include "data/spool.h"

namespace riata {

// Picks `count` of `total` examples: one from each of `count` equal stretches, by the seed. Any
// rank can tell an example's fate from its number alone.
struct HeldOut {
  int64_t total = 0;
  int64_t count = 0;
  uint64_t seed = 0;

  // For that many examples, with at least one held out and one kept. Throws InputError.
  static HeldOut of(int64_t total, double fraction, uint64_t seed);

  [[nodiscard]] bool contains(int64_t example) const;
  [[nodiscard]] int64_t count_before(int64_t example) const;
};

struct DatasetSpec {
  DatasetInfo info;  // but for what follows from the arrays
  double eval_fraction = 0;
  uint64_t seed = 0;
  // If not 0, the spools hold streams of tokens, to be cut into blocks of this many and each put
  // between the prefix and the suffix.
  int64_t block_width = 0;
  std::vector<int32_t> block_prefix, block_suffix;
  std::optional<int32_t> unknown_id;  // to be counted
};

struct SplitSummary {
  std::vector<int64_t> examples_by_length;
  int64_t targets = 0;
  int64_t unknown = 0;

  [[nodiscard]] int64_t tokens() const;
};

// Collective. The file takes its name only once it is complete.
std::array<SplitSummary, 2> write_dataset(const fs::path& path, const DatasetSpec& spec,
                                          Spool& train, Spool& eval, const World& world);

}  // namespace riata
