// Losses that aren't a sum over rows. Groups of rows add up to scores, which the host judges.
#pragma once

#include <span>

#include "ops/context.h"

namespace riata {

struct Judge {
  std::vector<int64_t> groups;  // of each label row; -1 for filler
  int64_t count = 0;
  // Gets each group's scores, and gives the loss's derivative by each.
  std::function<void(std::span<const double> scores, std::span<double> slopes)> slopes;
};

// The loss's derivative by each of `values`, which has a row for each label row, in fp32. Ranks
// that divide the rows all call it. It waits for the device.
at::Tensor judge_rows(const Context& context, const at::Tensor& values, const Judge& judge);

}  // namespace riata
