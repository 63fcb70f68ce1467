#pragma once

#include <string_view>
#include <vector>

#include "report/markup.h"
#include "report/run_files.h"

namespace riata {

struct Chart {
  std::string_view title;
  const Series* line;
  const Series* dots = nullptr;
  bool from_zero = true;
};

// An SVG figure over steps 0 to `last_step`, with a dashed rule at each restart, or nothing if
// there is no point to draw. Its size is bounded: a long series is drawn as means, with their
// ranges.
Markup draw(const Chart& chart, double last_step, const std::vector<double>& restarts);

}  // namespace riata
