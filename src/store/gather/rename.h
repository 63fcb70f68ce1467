// --rename: rules that give a checkpoint's tensors a model's names.
#pragma once

#include "store/catalog.h"

namespace riata {

// `rules` is the text of that file, with a rule "OLD -> NEW" a line. The first that matches counts,
// and one with no NEW drops the tensor. In OLD, {x} matches a number and * anything; NEW may repeat
// them, and add to a number, as in {x-1}. Throws InputError for a rule that is unclear or unused.
Catalog rename_tensors(const Catalog& catalog, const std::string& rules, const std::string& file);

}  // namespace riata
