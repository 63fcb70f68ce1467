// Tied weights: an output layer that is the embedding matrix under a second name.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "store/catalog.h"

namespace riata {

// Other tools store a tied weight under each of its names, and transformers under one. This drops
// the copies that are equal bit for bit. If the two have come apart, `config` says so instead.
void drop_tied_copies(std::vector<StoredTensor>& weights, const Catalog& base, Json& config);

// Gives the output layer its own copy of the embedding, if it has none and one of the two is about
// to change alone.
void untie_if_changed(std::vector<StoredTensor>& weights, const std::vector<std::string>& changed,
                      Json& config);

}  // namespace riata
