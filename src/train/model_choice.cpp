#include "train/model_choice.h"

#include <sstream>

#include "base/places.h"

namespace riata {

ModelChoice model_to_train(const Options& options) {
  const auto if_given = [&](std::string_view name) {
    return options.given(name) ? std::optional(options.real(name)) : std::nullopt;
  };
  ModelChoice choice{.name = options.text("model"),
                     .folder = options.model_folder(),
                     .tokenizer_folder = options.tokenizer_folder(),
                     .lora = {.alpha = if_given("lora_alpha"), .dropout = if_given("lora_dropout")},
                     .from_scratch = options.flag("from_scratch"),
                     .seed = static_cast<uint64_t>(options.integer("seed")),
                     .dropout = if_given("dropout")};
  if (options.given("adapter")) choice.adapter = find_model(options.text("adapter"));
  if (options.given("lora_r")) choice.lora.rank = options.integer("lora_r");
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
