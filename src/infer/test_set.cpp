#include "infer/test_set.h"

#include <cctype>

#include "data/dataset_request.h"
#include "data/options.h"
#include "options/run_record.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

std::string name_after(const fs::path& file) {
  const std::string whole = file.filename();
  std::string name = whole.substr(0, std::min<size_t>(whole.find('.'), 60));
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-') c = '_';
  }
  return name.empty() ? "test" : name;
}

// The run's own dataset, unless the command names or makes another.
Options with_dataset_of_run(Options options) {
  const auto run = RunRecord::read(options.run_dir());
  if (run && !options.given("train_file")) options.fall_back_on("dataset", run->dataset);
  return options;
}

void inherit(Options& options, Settings settings) {
  if (options.given("task")) settings.erase("max_target_length");
  if (options.given("max_length") && settings["max_target_length"] == settings["max_length"]) {
    settings.erase("max_target_length");
  }
  for (const std::string name :
       {"task", "text_field", "source_template", "target_template", "max_length",
        "max_target_length", "concatenate", "skip_bad_records", "text_pair_field", "label_field",
        "problem_type"}) {
    if (!settings.contains(name) || settings[name].empty() || options.given(name)) continue;
    if (settings[name].starts_with(kShortenedSetting)) {
      throw InputError("the run's {} was too long to record; give it again", flag_name(name));
    }
    options.fall_back_on(name, settings[name]);
  }
}

}  // namespace

TestSet::TestSet(const InferOptions& given, const ModelChoice& model, const World& world) {
  std::optional<Options> located;
  world.together([&] { located = with_dataset_of_run(given.command()); });
  const DataOptions options{located.value()};
  const fs::path path = options.dataset_path();
  if (options.eval_file.empty()) {
    world.together([&] { dataset_.emplace(path); });
    require_as_asked(options, dataset().info(), world);
    if (dataset().size(Split::kEval) > 0) return;
    throw InputError(
        "{} has no held-out examples; give --eval-file, or make it with --eval-fraction",
        path.string());
  }
  Options alone = located.value();
  alone.unset("train_file");
  alone.unset("source");
  const std::vector<InputFile> files = find_inputs({alone}, world).eval;
  if (files.empty()) throw InputError("--eval-file names no file");
  name_ = name_after(files.front().path);
  const std::string contents = describe_files(files, Corpus(files, world).fingerprint());
  bool is_held = false;
  world.together([&] {
    if (!fs::exists(path)) return;
    const DatasetInfo& info = dataset_.emplace(path).info();
    is_held = identify_test_set(info.settings, "") == contents &&
              options_unlike(options, info).empty() &&
              info.tokenizer_fingerprint == TokenizerFiles(model.tokenizer).fingerprint();
  });
  if (world.any(!is_held)) make(std::move(alone), model, world);
}

void TestSet::make(Options options, const ModelChoice& model, const World& world) {
  std::optional<RunRecord> run;
  world.together([&] {
    run = RunRecord::read(options.run_dir());
    inherit(options, run        ? run->dataset_settings
                     : dataset_ ? dataset_->info().settings
                                : Settings());
  });
  // A few labels may look like those of another problem.
  world.together([&] {
    if (const auto classifier = model.config().classifier();
        classifier && !options.given("problem_type"))
      options.set("problem_type", std::string(problem_name(classifier->classes.problem)));
  });
  const fs::path path = options.run_dir() / "test-set.partial";
  options.unset("vocab_size");
  options.set("model", model.folder.string());
  options.set("tokenizer", model.tokenizer.folder.string());
  options.set("dataset", path.string());
  make_test_set({options}, world);
  if (world.is_root()) temporary_ = path;
  world.together([&] { dataset_.emplace(path); });
  Settings made_from = dataset().info().settings;
  // The tokenizer's hash says what came of the last two.
  for (const char* name : {"train_file", "eos_token", "add_tokens", "problem_type"})
    made_from.erase(name);
  if (run && describe_changes(run->dataset_settings, made_from).empty()) {
    lost_fingerprint_ = run->settings[kDatasetSetting];
  }
}

TestSet::~TestSet() {
  std::error_code ignored;  // The next evaluation replaces it.
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

std::string identify_test_set(const Settings& dataset_settings, const std::string& fingerprint) {
  const auto files = dataset_settings.find("eval_file");
  return files != dataset_settings.end() && files->second != kUnset ? files->second
                                                                    : "held out of " + fingerprint;
}

}  // namespace riata
