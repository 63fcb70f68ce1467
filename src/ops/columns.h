// The operations that only rearrange the columns of [tokens, width].
#pragma once

#include "ops/context.h"

namespace riata {

// A row is `groups` runs, each of pieces with these sizes. A result has one piece of every run.
std::vector<Value> split_columns(const Context& context, const Value& input,
                                 const std::vector<int64_t>& sizes, int64_t groups = 1);
Value join_columns(const Context& context, const std::vector<Value>& parts);

// For a value that many readers each take a part of.
Value take_columns(const Context& context, const Value& input, int64_t first, int64_t count);

// The same elements, in rows of another width.
Value in_rows_of(const Context& context, const Value& input, int64_t width);

// The even columns, and then the odd ones.
Value deinterleave(const Context& context, const Value& input);

}  // namespace riata
