#include "infer/find_model.h"

#include <optional>

#include "base/error.h"
#include "base/hash.h"
#include "base/places.h"
#include "infer/generation_settings.h"
#include "model/facts.h"
#include "options/adapter_folder.h"
#include "options/run_record.h"
#include "store/export_record.h"
#include "store/model_folder.h"

namespace riata {
namespace {

// Without a `base`, it is the one that the adapter names.
ModelChoice combine(const std::optional<std::string>& base,
                    const std::optional<fs::path>& adapter) {
  ModelChoice choice{.name = base ? *base : base_of_adapter(adapter.value()), .adapter = adapter};
  if (adapter && !try_find_model(choice.name)) refuse_missing_base(choice.name, *adapter);
  choice.folder = find_model(choice.name);
  const bool adapter_has_tokenizer = adapter && fs::exists(*adapter / "tokenizer.json");
  choice.tokenizer.folder = adapter_has_tokenizer ? *adapter : choice.folder;
  return choice;
}

ModelChoice named_model(const ModelOptions& options) {
  std::optional<fs::path> adapter;
  if (options.adapter) adapter = find_model(*options.adapter);
  if (!adapter) options.require("model");
  ModelChoice choice = combine(options.model, adapter);
  choice.tokenizer = options.with_token_changes(options.tokenizer ? options.tokenizer_folder()
                                                                  : choice.tokenizer.folder);
  choice.nf4 = options.nf4;
  return choice;
}

// Whether the command names a folder other than the one that the run started from.
bool departs(const std::optional<std::string>& started, const std::optional<std::string>& named) {
  if (!named || !started) return named.has_value();
  // A start that is no longer in its place has presumably moved to the one that is given.
  const std::optional<fs::path> start = try_find_model(*started);
  return start && !fs::equivalent(*start, find_model(*named));
}

std::optional<ModelChoice> result_of_run(const ModelOptions& options) {
  const fs::path result = options.output_folder();
  const std::optional<Options> started = options_of_run(options.run_dir());
  // riata-gather also makes a model of other trainers' checkpoints.
  if (!started && !ExportRecord::read(result)) return std::nullopt;
  const ModelOptions run = started ? ModelOptions{*started} : options;
  const bool is_model = options.model && resolved(*options.model) == resolved(result);
  const bool is_adapter = options.adapter && resolved(*options.adapter) == resolved(result);
  if ((is_model || !is_adapter) && departs(run.adapter, options.adapter)) return std::nullopt;
  if ((is_adapter ? try_find_model(options.model.value_or("")).has_value() : !is_model) &&
      departs(run.model, options.model)) {
    return std::nullopt;
  }
  if (!fs::exists(result)) {
    throw InputError(
        "the run in {} has no gathered model; run riata-gather, or give another --run-dir for "
        "the untuned model",
        options.run_dir().string());
  }
  if (!is_adapter_folder(result)) return combine(result.string(), std::nullopt);
  std::optional<std::string> base;
  for (const auto& name : {run.model, options.model}) {
    if (name && try_find_model(*name)) base = name;
  }
  ModelChoice choice = combine(base, result);
  choice.nf4 = options.given("base_precision") ? options.nf4 : run.nf4;
  return choice;
}

void add_file(Hasher& hasher, const fs::path& path) {
  if (fs::exists(path)) hasher.add_file(path);
}

}  // namespace

FoundModel find_model_to_run(const InferOptions& options, Steps step) {
  // riata-generate needs no run, so it doesn't look into the default run folder unasked.
  const bool is_named = options.source.model || options.source.adapter;
  if (step == kEvaluate || !is_named || options.given("run_dir") ||
      !options.data.train_file.empty()) {
    if (auto result = result_of_run(options.source)) return {std::move(*result), true};
  }
  return {named_model(options.source)};
}

std::string describe(const ModelChoice& model) {
  return model.adapter ? model.name + " with the adapter " + model.adapter->string() : model.name;
}

std::string describe_weights(const ModelChoice& model) {
  const auto record = ExportRecord::read(model.adapter.value_or(model.folder));
  if (!record || record->run.empty()) return describe(model);
  return fmt::format("{}, gathered at step {}", describe(model), record->step);
}

std::string fingerprint_model(const ModelChoice& model) {
  Hasher hasher;
  hasher.add_text(fingerprint_weights(list_model(model.folder)));
  add_file(hasher, model.folder / "config.json");
  add_file(hasher, generation_file(model));
  if (model.adapter) {
    for (const char* name : {"adapter_config.json", "adapter_model.safetensors",
                             "adapter_model.bin", kClassifierFile}) {
      add_file(hasher, *model.adapter / name);
    }
  }
  return to_hex(hasher.value());
}

}  // namespace riata
