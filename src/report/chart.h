#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "report/markup.h"
#include "report/run_files.h"

namespace riata {

struct Chart {
  std::string_view title;
  std::span<const Series> lines;
  const Series* dots = nullptr;
  bool from_zero = true;
  std::string_view line_name;          // where there are several, of which the first is palest
  std::span<const std::string> names;  // or one for each, which then has a colour of its own
};

std::string colour_of_line(size_t number);

// An SVG figure over steps 0 to `last_step`, with a dashed rule at each restart and a solid one at
// the exported step, or nothing if there is no point to draw. Its size is bounded: a long series is
// drawn as means, with their ranges.
Markup draw(const Chart& chart, double last_step, const std::vector<double>& restarts,
            std::optional<int64_t> exported_step = {});

}  // namespace riata
