// What data.h5 says of itself, in the attributes of its root.
#pragma once

#include "data/dataset.h"
#include "data/h5.h"

namespace riata {

// Throws an Error if the file is not complete, or they fail their checksum.
DatasetInfo read_info(const h5::Handle& file, int64_t version);

// Marks the file complete. Collective, with the same `info` on every rank.
void write_info(const h5::Handle& file, const DatasetInfo& info);
// The text of those two attributes.
std::array<std::string, 2> classes_and_sources(const DatasetInfo& info);

}  // namespace riata
