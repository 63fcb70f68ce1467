#include "infer/find_model.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/hash.h"
#include "base/places.h"
#include "infer/generation_settings.h"
#include "store/model_folder.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

bool is_adapter(const fs::path& folder) {
  return fs::exists(folder / "adapter_config.json") && !has_weights(folder);
}

std::string base_named_by(const fs::path& adapter) {
  const fs::path path = adapter / "adapter_config.json";
  std::string name;
  try {
    name = from_json(read_file(path))["base_model_name_or_path"].as_string();
  } catch (const BadRecord& fault) {
    throw InputError("{}: {}", path.string(), fault.what());
  }
  if (name.empty() || !try_find_model(name)) {
    throw InputError(
        "the base model '{}' of the adapter {} was not found; download it with riata-fetch, or "
        "give it as --model and the adapter as --adapter",
        name, adapter.string());
  }
  return name;
}

// Without a `base`, it is the one that the adapter names.
ModelChoice combine(const std::optional<std::string>& base,
                    const std::optional<fs::path>& adapter) {
  ModelChoice choice{.name = base ? *base : base_named_by(adapter.value()), .adapter = adapter};
  choice.folder = find_model(choice.name);
  const bool adapter_has_tokenizer = adapter && fs::exists(*adapter / "tokenizer.json");
  choice.tokenizer_folder = adapter_has_tokenizer ? *adapter : choice.folder;
  return choice;
}

ModelChoice named_model(const Options& options) {
  std::optional<std::string> base;
  std::optional<fs::path> adapter;
  if (options.given("adapter")) adapter = find_model(options.text("adapter"));
  if (!adapter && is_adapter(options.model_folder())) {
    adapter = options.model_folder();
  } else if (options.given("model")) {
    base = options.text("model");
  }
  ModelChoice choice = combine(base, adapter);
  if (options.given("tokenizer")) choice.tokenizer_folder = options.tokenizer_folder();
  return choice;
}

// Whether the option names a folder other than the one that the run started from.
bool departs_from(const Options& run, const Options& options, std::string_view name) {
  if (!options.given(name)) return false;
  if (!run.given(name)) return true;
  // A start that is no longer in its place has presumably moved to the one that is given.
  const std::optional<fs::path> start = try_find_model(run.text(name));
  return start && !fs::equivalent(*start, find_model(options.text(name)));
}

std::optional<ModelChoice> result_of_run(const Options& options) {
  const fs::path recipe = options.run_dir() / "recipe.toml";
  const fs::path result =
      options.given("output") ? options.path("output") : options.run_dir() / "model";
  if (!fs::exists(recipe)) {
    // riata-gather also makes a model of other trainers' checkpoints.
    if (!fs::exists(result / "riata-gather.json")) return std::nullopt;
  }
  const Options run = fs::exists(recipe) ? Options({recipe.string()}) : options;
  const bool names_result = options.given("model") && fs::exists(result) &&
                            fs::equivalent(options.model_folder(), result);
  if (departs_from(run, options, "adapter") ||
      (!names_result && departs_from(run, options, "model"))) {
    return std::nullopt;
  }
  if (!fs::exists(result)) {
    throw InputError(
        "the run in {} has no gathered model; run riata-gather, or give another --run-dir for "
        "the untuned model",
        options.run_dir().string());
  }
  if (!is_adapter(result)) return combine(result.string(), std::nullopt);
  const Options& namer = options.given("model") && !names_result ? options : run;
  const bool knows_base = namer.given("model") && try_find_model(namer.text("model")) &&
                          !is_adapter(namer.model_folder());
  return combine(knows_base ? std::optional(namer.text("model")) : std::nullopt, result);
}

void add_file(Hasher& hasher, const fs::path& path) {
  if (!fs::exists(path)) return;
  const File file(path);
  const uint64_t size = file.size();
  std::vector<char> block(size_t{1} << 20);
  for (uint64_t offset = 0; offset < size; offset += block.size()) {
    const size_t count = std::min<uint64_t>(block.size(), size - offset);
    file.read_at(offset, block.data(), count);
    hasher.add_bytes(block.data(), count);
  }
}

}  // namespace

FoundModel find_model_to_run(const Options& options, Steps step) {
  // riata-generate needs no run, so it doesn't look into the default run folder unasked.
  const bool is_named = options.given("model") || options.given("adapter");
  if (step == kEvaluate || !is_named || options.given("run_dir") || options.given("train_file")) {
    if (auto result = result_of_run(options)) return {std::move(*result), true};
  }
  return {named_model(options)};
}

std::string describe(const ModelChoice& model) {
  return model.adapter ? model.name + " with the adapter " + model.adapter->string() : model.name;
}

std::string fingerprint_model(const ModelChoice& model) {
  Hasher hasher;
  hasher.add_text(fingerprint_weights(list_model(model.folder)));
  add_file(hasher, model.folder / "config.json");
  add_file(hasher, generation_file(model));
  if (model.adapter) {
    for (const char* name :
         {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}) {
      add_file(hasher, *model.adapter / name);
    }
  }
  return to_hex(hasher.value());
}

}  // namespace riata
