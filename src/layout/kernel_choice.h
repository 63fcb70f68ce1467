#pragma once

#include "layout/allocation.h"

namespace riata {

// Collective. Follows --kernels: takes each fast path that the device offers and that, on every
// rank, gives the plain path's results at this model's sizes.
void choose_fast_paths(const Model& model, const Layout& layout, const LayoutOptions& options,
                       const World& world);

}  // namespace riata
