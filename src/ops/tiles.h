#pragma once

#include "ops/context.h"

namespace riata {

// Keeps each row's width, and treats it alone. A backward rule holds a copy.
using RowFunction = std::function<Value(Context&, const Value&, const Sequences&)>;

// Applies the function to as many rows at a time as the context allows, and again in the backward
// pass, so that only one tile's inner values ever exist.
Value in_tiles(Context& context, const Value& input, const Sequences& rows,
               const RowFunction& function);

}  // namespace riata
