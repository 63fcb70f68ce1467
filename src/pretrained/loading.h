// Fills an engine's buffers, each rank its own slices.
#pragma once

#include <functional>
#include <vector>

#include "engine/buffer.h"
#include "pretrained/source_model.h"

namespace riata {

// On a CPU in fp32, `read` writes straight into the engine's memory.
void fill(const std::vector<Buffer*>& buffers, State state,
          const std::function<void(const PartSlice&, float*)>& read);

// Collective.
void load_source(const std::vector<Buffer*>& buffers, SourceModel& source, const World& world);

}  // namespace riata
