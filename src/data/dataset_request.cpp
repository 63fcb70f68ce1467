#include "data/dataset_request.h"

#include <utility>

#include "base/hash.h"
#include "base/log.h"
#include "base/random.h"
#include "cluster/folder_lock.h"
#include "options/run_record.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

constexpr const char* kSourcesSetting = "the sources";
constexpr const char* kOtherTemplates = "the other chat templates";

// An HDF5 attribute holds 64 KiB.
void shorten(Settings& settings) {
  constexpr size_t kLongest = 2000;
  for (auto& [name, value] : settings) {
    if (value.size() > kLongest) value = kShortenedSetting + to_hex(hash_text(value));
  }
}

uint64_t stamp_of(const std::vector<InputFile>& files) {
  uint64_t stamp = 0;
  for (const InputFile& file : files) stamp = random_key(stamp, file.stamp, file.format);
  return stamp;
}

fs::path register_of(const fs::path& dataset) { return resolved(dataset).concat(".runs"); }

// The folders whose runs may use it: the one that it lies in, and those that have registered.
std::vector<fs::path> possible_users(const fs::path& dataset) {
  std::vector<fs::path> folders{resolved(dataset).parent_path()};
  std::error_code absent;
  for (const fs::path& note : fs::directory_iterator(register_of(dataset), absent)) {
    if (!note.has_extension()) folders.emplace_back(read_file(note));
  }
  return folders;
}

// What the run in a folder needs the dataset to be made from; nothing if it doesn't use it.
std::optional<Settings> needed_by(const fs::path& run_dir, const fs::path& path,
                                  const std::optional<Dataset>& existing) {
  const auto is_this = [&](const fs::path& other) { return resolved(other) == resolved(path); };
  if (const auto record = RunRecord::read(run_dir)) {
    return is_this(record->dataset) ? std::optional(record->dataset_settings) : std::nullopt;
  }
  if (!existing || !holds_run(run_dir)) return std::nullopt;
  const std::optional<Options> run = options_of_run(run_dir);
  if (run && !is_this(DataOptions{*run}.dataset.value_or(path))) return std::nullopt;
  return existing->info().settings;
}

}  // namespace

std::string describe_files(const std::vector<InputFile>& files, const std::string& fingerprint) {
  if (files.empty()) return std::string(kUnset);
  return fmt::format("{} bytes with the hash {}", total_bytes(files), fingerprint);
}

DatasetRequest::DatasetRequest(const DataOptions& options)
    : options_(&options), inputs_(find_inputs(options)) {
  if (describe()) return;
  const auto contents = [](const std::vector<InputFile>& files) {
    return describe_files(files, to_hex(hash_contents(files, {})));
  };
  info_.settings["train_file"] = contents(inputs_.train);
  info_.settings["eval_file"] = contents(inputs_.eval);
}

DatasetRequest::DatasetRequest(const DataOptions& options, Inputs inputs, const World& world)
    : options_(&options), inputs_(std::move(inputs)) {
  bool is_known = false;
  world.together([&] { is_known = describe(); });
  if (!world.any(!is_known)) return;
  const auto contents = [&](const std::vector<InputFile>& files) {
    return describe_files(files, Corpus(files, world).fingerprint());
  };
  info_.settings["train_file"] = contents(inputs_.train);
  info_.settings["eval_file"] = contents(inputs_.eval);
}

bool DatasetRequest::describe() {
  const DataOptions& options = *options_;
  const TokenizerFiles tokenizer(options.tokenizer());
  info_.tokenizer_fingerprint = tokenizer.fingerprint();
  rules_ = choose_rules(options, inputs_.train.empty() ? inputs_.eval : inputs_.train);
  info_.task = rules_.task;
  info_.inputs_stamp = to_hex(random_key(stamp_of(inputs_.train), stamp_of(inputs_.eval)));
  Settings& settings = info_.settings = options.result_settings(kPreprocess);
  settings.erase("vocab_size");
  if (options.eval_fraction == 0) settings.erase("seed");
  settings["tokenizer"] = info_.tokenizer_fingerprint;
  settings["task"] = task_name(needs_classifier(rules_.task) ? Task::kClassify : rules_.task);
  settings[kSourcesSetting] = describe_sources(options.sources);
  // The hash is of all the files, end to end.
  for (const auto* files : {&inputs_.train, &inputs_.eval}) {
    for (size_t i = 1; i < files->size(); ++i) {
      if ((*files)[i].source != (*files)[i - 1].source)
        settings[kSourcesSetting] += fmt::format("; the next from file {}", i + 1);
    }
  }
  settings["max_length"] = std::to_string(rules_.max_length);
  if (has_targets(rules_.task)) {
    settings["max_target_length"] = std::to_string(rules_.max_target_length);
  }
  shorten(settings);

  const fs::path path = options.dataset_path();
  if (fs::is_directory(path)) throw InputError("{} is a folder; name a file", path.string());
  try {
    existing_.emplace(path);
  } catch (const NewerDataset& error) {
    unreadable_ = error.what();
  } catch (const InputError&) {
    // A mistyped --dataset must not cost the user another file.
    if (fs::exists(path) && options.dataset) {
      unreadable_ = path.string() + " is not a complete dataset";
    }
  }
  // Earlier releases didn't read these templates, and their datasets stand.
  if (!existing_ || existing_->info().settings.contains(kOtherTemplates)) {
    settings[kOtherTemplates] =
        tokenizer.fingerprint_of_other_templates().value_or(std::string(kUnset));
  }
  if (!existing_ || existing_->info().inputs_stamp != info_.inputs_stamp) return false;
  Settings recorded = existing_->info().settings;
  for (const char* name : {"train_file", "eval_file"}) settings[name] = recorded[name];
  return true;
}

bool DatasetRequest::is_met(Portion part) const {
  if (!existing_) return false;
  const Output output{.made_from = existing_->info().settings};
  return compare(output, info_.settings).verdict == Verdict::kUpToDate && existing_->is_whole(part);
}

std::string DatasetRequest::require_replaceable() const {
  const fs::path path = options_->dataset_path();
  const fs::path own = options_->run_dir();
  const auto require = [&](const Output& output) {
    return judge(output, info_.settings, options_->overwrite).changes;
  };
  for (const fs::path& other : possible_users(path)) {
    if (resolved(other) == resolved(own) || !(holds_run(other) || is_locked(other))) continue;
    if (const auto needed = needed_by(other, path, existing_)) {
      require({.made_from = needed,
               .claim = fmt::format("the run in {} uses {}, which would change", other.string(),
                                    path.string()),
               .way_out = "Give another --dataset, or remove that run",
               .is_in_use = true});
    }
  }
  if (const auto needed = holds_run(own) ? needed_by(own, path, existing_) : std::nullopt) {
    require(
        {.made_from = needed,
         .claim = fmt::format("{} holds {} trained on {}, and its data would change", own.string(),
                              holds_checkpoints(own) ? "checkpoints that were" : "a run that was",
                              path.string()),
         .way_out = "Give another --run-dir"});
  }
  if (existing_) return require({.made_from = existing_->info().settings});
  return require({.claim = unreadable_, .way_out = "Give another --dataset"});
}

std::string options_unlike(const DataOptions& options, const DatasetInfo& dataset) {
  Settings asked = options.result_settings(kPreprocess);
  // Another seed for training may well go with the same held-out examples.
  std::erase_if(asked, [&](const auto& setting) {
    return !options.given(setting.first) || setting.first == "seed" ||
           !dataset.settings.contains(setting.first);
  });
  shorten(asked);
  return compare(Output{.made_from = dataset.settings}, asked).changes;
}

void require_as_asked(const DataOptions& options, const DatasetInfo& dataset, const World& world) {
  std::string changes = options_unlike(options, dataset);
  std::optional<Inputs> inputs;
  try {
    if (changes.empty() && !options.train_file.empty()) inputs = find_inputs(options, world);
  } catch (const InputError& error) {
    log::info("using {} as it is: {}", options.dataset_path().string(), error.what());
  }
  if (inputs) {
    Settings asked = DatasetRequest(options, std::move(*inputs), world).info().settings;
    asked.erase("seed");
    changes = compare(Output{.made_from = dataset.settings}, asked).changes;
  }
  if (changes.empty()) return;
  throw InputError(
      "{} was made with other options ({}); leave them out, or give them to riata-preprocess with "
      "--train-file to make it again",
      options.dataset_path().string(), changes);
}

void register_user(const fs::path& dataset, const fs::path& run_dir) {
  if (resolved(dataset).parent_path() == resolved(run_dir)) return;
  const std::string folder = resolved(run_dir);
  const fs::path note = register_of(dataset) / to_hex(hash_text(folder));
  try {
    fs::create_directories(note.parent_path());
    if (!fs::exists(note)) write_file_atomically(note, folder);
  } catch (const std::runtime_error&) {
    log::info("{} is read-only, so nothing there says that this run uses it", dataset.string());
  }
}

}  // namespace riata
