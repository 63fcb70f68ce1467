#include "pretrained/model_choice.h"

#include <sstream>

#include "base/places.h"

namespace riata {

ModelChoice model_to_train(const ModelOptions& options) {
  ModelChoice choice{.name = options.model.value_or(""),
                     .folder = options.model_folder(),
                     .tokenizer_folder = options.tokenizer_folder(),
                     .lora = {.rank = options.lora_r,
                              .alpha = options.lora_alpha,
                              .dropout = options.lora_dropout},
                     .from_scratch = options.from_scratch,
                     .seed = options.seed,
                     .dropout = options.dropout};
  if (options.adapter) choice.adapter = find_model(*options.adapter);
  for (const std::string& item : options.lora_targets) {
    std::istringstream names(item);
    for (std::string name; std::getline(names >> std::ws, name, ',');)
      choice.lora.targets.push_back(name);
  }
  return choice;
}

}  // namespace riata
