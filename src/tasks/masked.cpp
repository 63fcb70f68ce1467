#include "base/random.h"
#include "tasks/objective.h"
#include "text/tokenizer.h"

namespace riata {

Objective masked_objective(const Model& model, const TokenizerChoice& choice,
                           const TaskOptions& options) {
  const Tokenizer tokenizer{TokenizerFiles(choice)};
  const int32_t mask = tokenizer.special_ids().mask.value_or(INT32_MAX);
  if (mask >= model.vocab_size) {
    throw InputError(
        "the tokenizer in {} has no mask token that the model knows, and mlm needs one",
        choice.folder.string());
  }
  const double replaced = options.mask_replace_prob + options.random_replace_prob;
  if (replaced > 1 + 1e-9) {
    throw InputError("--mask-replace-prob and --random-replace-prob add up to over 1; lower one");
  }
  const int64_t vocabulary = std::min<int64_t>(tokenizer.vocab_size(), model.vocab_size);
  // Special tokens are never chosen, and never swapped in.
  const std::vector specials(tokenizer.all_special_ids().begin(),
                             tokenizer.all_special_ids().end());
  return {[=](const Example& example, uint64_t key) {
    Labelled result{example.tokens};
    for (int64_t position = 0; position < std::ssize(result.tokens); ++position) {
      int32_t& token = result.tokens[position];
      const bool is_chosen = to_uniform(random_key(key, position, 0)) < options.mlm_probability;
      if (!is_chosen || std::ranges::binary_search(specials, token)) continue;
      result.labels.push_back({position, token});
      const double fate = to_uniform(random_key(key, position, 1));
      if (fate < options.mask_replace_prob) {
        token = mask;
      } else if (fate < replaced) {
        int draw = 2;
        do {
          token = static_cast<int32_t>(random_key(key, position, draw++) % vocabulary);
        } while (std::ranges::binary_search(specials, token));
      }
    }
    return result;
  }};
}

}  // namespace riata
