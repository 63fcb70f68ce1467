#include "text/templates/jinja_output.h"

#include <algorithm>
#include <utility>

#include "text/templates/jinja_builtins.h"

namespace riata::jinja {

size_t Writer::write(std::string_view text, bool is_computed) {
  size_t work = 0;
  size_t from = 0;
  const auto place = [&](const Output& held) {
    std::string_view part = held.text;
    if (text.find(part, from) == std::string_view::npos) part = strip(part);
    const size_t at = text.find(part, from);
    work += 1 + (std::min(at, text.size()) - from) / 16;
    if (at == std::string_view::npos || part.empty()) return false;
    const auto cut = static_cast<size_t>(part.data() - held.text.data());
    const auto moved = [&](Range range) {
      const auto edge = [&](size_t old) {
        return size() + at + std::clamp(old, cut, cut + part.size()) - cut;
      };
      return Range{edge(range.begin), edge(range.end)};
    };
    for (const Pass& pass : held.passes) output_.passes.push_back({pass.item, moved(pass.bytes)});
    for (const Range range : held.generations) output_.generations.push_back(moved(range));
    from = at + part.size();
    return true;
  };
  if (is_computed) std::erase_if(captured_, place);
  output_.text += text;
  check_size(static_cast<double>(size()));
  return work;
}

Datum Writer::capture(const std::function<void()>& work) {
  Output outer = std::exchange(output_, {});
  work();
  Output held = std::exchange(output_, std::move(outer));
  if (!held.text.empty() && (!held.passes.empty() || !held.generations.empty()))
    captured_.push_back(held);
  return Datum::string(std::move(held.text));
}

Output Writer::finish() {
  std::ranges::stable_sort(output_.passes, {}, [](const Pass& pass) { return pass.bytes.begin; });
  std::ranges::stable_sort(output_.generations, {}, &Range::begin);
  return std::move(output_);
}

}  // namespace riata::jinja
