#include "tasks/objective.h"

namespace riata {

Objective causal_objective(bool whole) {
  return {[whole](const Example& example, uint64_t /*key*/) {
    Labelled result;
    for (int64_t next = 1; next < std::ssize(example.tokens); ++next) {
      if (example.is_target[next] != 0) result.labels.push_back({next - 1, example.tokens[next]});
    }
    // The last label and all that follows it needn't go in.
    result.tokens = example.tokens;
    if (!whole) result.tokens.resize(result.labels.empty() ? 0 : result.labels.back().position + 1);
    return result;
  }};
}

}  // namespace riata
