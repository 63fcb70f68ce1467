// Which meshes a model can run on, and which of them are worth an estimate.
#pragma once

#include "layout/allocation.h"

namespace riata {

// Why the layout's mesh doesn't suit the model or that many ranks, with the option to blame. Empty
// if it does.
std::string objection_to(const Layout& layout, const Model& model, int ranks);

// `base` with each mesh that the request leaves open. Those with neither a pipeline nor a split
// context come first. The context is split unasked into at most `most_context` parts.
std::vector<Layout> list_meshes(const Layout& base, const LayoutRequest& request,
                                const Model& model, const Allocation& allocation,
                                int64_t most_context);

// The first unit of each chunk but the first, so that the chunks cost about the same.
std::vector<size_t> cut_evenly(const std::vector<double>& unit_costs, int chunks);

}  // namespace riata
