#include "model/classifier.h"

#include <fmt/ranges.h>

#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "model/facts.h"

namespace riata {

std::optional<Classifier> Classifier::of(const Json& config, const std::string& file) try {
  if (std::ranges::none_of(config.value("architectures", Json()), [](const Json& name) {
        return name.is_string() && is_classifier(name.get<std::string>());
      }))
    return std::nullopt;
  const auto value = [&](const char* key, const Json& fallback) {
    return config.value(key, Json()).is_null() ? fallback : config[key];
  };
  const Json own = value("text_config", config).value("pad_token_id", Json());
  Classifier found{.padding = own.is_null() ? value("pad_token_id", -1) : own};
  std::vector<std::string>& names = found.classes.names;
  const Json by_id = value("id2label", Json::object());
  const size_t count = by_id.empty() ? value("num_labels", 2).get<uint16_t>() : by_id.size();
  for (size_t id = 0; id < count; ++id) {
    const Json name =
        by_id.empty() ? Json(fmt::format("LABEL_{}", id)) : by_id.at(std::to_string(id));
    names.push_back(name.is_string() ? name.get<std::string>() : name.dump());
  }
  if (count == 0) throw InputError("{}: num_labels is 0; restore the file", file);
  found.classes.problem = find_problem(value("problem_type", "").get<std::string>())
                              .value_or(count == 1 ? Problem::kRegression : Problem::kSingle);
  return found;
} catch (const Json::exception& error) {
  throw InputError("{} doesn't describe a classifier's labels: {}", file, error.what());
}

std::string classifier_class(const std::string& model_type) {
  static const std::map<std::string, std::string> kClasses{
      {"bert", "Bert"},           {"camembert", "Camembert"},   {"distilbert", "DistilBert"},
      {"gemma", "Gemma"},         {"gemma2", "Gemma2"},         {"gemma3_text", "Gemma3Text"},
      {"gpt2", "GPT2"},           {"gpt_oss", "GptOss"},        {"llama", "Llama"},
      {"ministral", "Ministral"}, {"ministral3", "Ministral3"}, {"mistral", "Mistral"},
      {"mixtral", "Mixtral"},     {"olmo2", "Olmo2"},           {"olmo3", "Olmo3"},
      {"phi3", "Phi3"},           {"qwen2", "Qwen2"},           {"qwen2_moe", "Qwen2Moe"},
      {"qwen3", "Qwen3"},         {"qwen3_5", "Qwen3_5"},       {"qwen3_5_text", "Qwen3_5Text"},
      {"qwen3_moe", "Qwen3Moe"},  {"qwen3_next", "Qwen3Next"},  {"roberta", "Roberta"},
      {"smollm3", "SmolLM3"},     {"xlm-roberta", "XLMRoberta"}};
  const auto stem = kClasses.find(model_type);
  if (stem == kClasses.end()) {
    throw InputError("Riata has no classifier for the model type {:.60}; choose one of {}",
                     model_type, fmt::join(std::views::keys(kClasses), ", "));
  }
  return stem->second + std::string(kClassifierEnding);
}

void Classifier::describe_in(Json& config) const {
  for (const char* key : {"id2label", "label2id", "num_labels", "_num_labels"}) config.erase(key);
  config["architectures"] = Json::array({classifier_class(config.at("model_type"))});
  for (size_t id = 0; id < classes.names.size(); ++id) {
    config["id2label"][std::to_string(id)] = classes.names[id];
    config["label2id"][classes.names[id]] = id;
  }
  config["problem_type"] = problem_name(classes.problem);
  if (padding < 0) return;
  config["pad_token_id"] = padding;
  if (config.contains("text_config")) config["text_config"]["pad_token_id"] = padding;
}

}  // namespace riata
