// riata-gather: find the checkpoint, list its pieces, choose the output, and stream it.
#pragma once

#include "cluster/world.h"
#include "store/gather/options.h"

namespace riata {

void gather(const GatherOptions& options, const World& world);

}  // namespace riata
