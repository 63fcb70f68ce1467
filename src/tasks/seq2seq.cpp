#include "tasks/objective.h"

namespace riata {

Objective seq2seq_objective(const Model& model) {
  return {[start = static_cast<int32_t>(model.decoder_start_id)](const Example& example,
                                                                 uint64_t /*key*/) {
    const int64_t first = std::ranges::find(example.is_target, 1) - example.is_target.begin();
    Labelled result{.source = {example.tokens.begin(), example.tokens.begin() + first}};
    for (int64_t i = first; first > 0 && i < std::ssize(example.tokens); ++i) {
      result.tokens.push_back(i == first ? start : example.tokens[i - 1]);
      result.labels.push_back({i - first, example.tokens[i]});
    }
    return result;
  }};
}

}  // namespace riata
