// Asks of every output in the run folder what its step will ask, before any step has changed one.
#pragma once

#include <string_view>
#include <vector>

#include "plan/options.h"

namespace riata {

// Of preprocess, train, gather and evaluate, those that may have work. Throws the InputError with
// which one would refuse. Needs no MPI, and changes nothing.
std::vector<std::string_view> parts_with_work(const PlanOptions& options);

}  // namespace riata
