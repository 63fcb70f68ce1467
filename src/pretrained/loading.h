// Fills an engine's buffers, each rank its own slices.
#pragma once

#include <functional>

#include "engine/engine.h"
#include "pretrained/source_model.h"

namespace riata {

// On a CPU in fp32, `read` writes straight into the engine's memory.
void fill(Buffer& buffer, State state, const std::function<void(const PartSlice&, float*)>& read);

// Collective. Fills the weights, or only the frozen ones, and publishes all.
void load_source(Engine& engine, SourceModel& source, const World& world, bool only_frozen = false);

}  // namespace riata
