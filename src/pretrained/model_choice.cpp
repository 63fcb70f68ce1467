#include "pretrained/model_choice.h"

#include <sstream>

#include "base/places.h"

namespace riata {

ModelChoice model_to_train(const Options& options) {
  ModelChoice choice{.name = options.text("model"),
                     .folder = options.model_folder(),
                     .tokenizer_folder = options.tokenizer_folder(),
                     .lora = {.rank = options.if_given<int64_t>("lora_r"),
                              .alpha = options.if_given<double>("lora_alpha"),
                              .dropout = options.if_given<double>("lora_dropout")},
                     .from_scratch = options.flag("from_scratch"),
                     .seed = static_cast<uint64_t>(options.integer("seed")),
                     .dropout = options.if_given<double>("dropout")};
  if (options.given("adapter")) choice.adapter = find_model(options.text("adapter"));
  if (options.given("lora_targets")) {
    for (const std::string& item : options.list("lora_targets")) {
      std::istringstream names(item);
      for (std::string name; std::getline(names >> std::ws, name, ',');)
        choice.lora.targets.push_back(name);
    }
  }
  return choice;
}

}  // namespace riata
