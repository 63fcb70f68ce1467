#include "data/preprocess.h"

#include <algorithm>
#include <optional>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/random.h"
#include "data/dataset_writer.h"
#include "data/examples.h"
#include "data/summary.h"

namespace riata {
namespace {

// The options that decide the arrays, with defaults worked out. The input files are added later.
Settings describe_options(const Options& options, const ExampleRules& rules,
                          const std::string& tokenizer_hash) {
  Settings settings = options.result_settings(kPreprocess);
  settings.erase("vocab_size");
  if (options.real("eval_fraction") == 0) settings.erase("seed");
  settings["tokenizer"] = tokenizer_hash;
  settings["task"] = task_name(rules.task);
  settings["max_length"] = std::to_string(rules.max_length);
  if (has_targets(rules.task)) {
    settings["max_target_length"] = std::to_string(rules.max_target_length);
  }
  // An HDF5 attribute holds 64 KiB.
  constexpr size_t kLongest = 2000;
  for (auto& [name, value] : settings) {
    if (value.size() > kLongest) value = "a text with the hash " + to_hex(hash_text(value));
  }
  return settings;
}

// Nothing if there is no dataset, or only one that may be replaced since it can't be read.
std::optional<DatasetInfo> read_existing(const Options& options) {
  const fs::path path = dataset_path(options);
  if (fs::is_directory(path)) throw InputError("{} is a folder; name a file", path.string());
  if (!fs::exists(path)) return std::nullopt;
  try {
    return Dataset(path).info();
  } catch (const NewerDataset&) {
    if (!options.flag("overwrite")) throw;
  } catch (const InputError&) {
    // A mistyped --dataset must not cost the user another file.
    if (options.given("dataset") && !options.flag("overwrite")) {
      throw InputError(
          "{} is not a complete dataset; give another --dataset, or replace the file "
          "with --overwrite",
          path.string());
    }
    log::warning("{} is half-written or damaged, so it is made again", path.string());
  }
  return std::nullopt;
}

// Whether the dataset that exists is the one that `info` describes.
bool is_up_to_date(const Options& options, const DatasetInfo& existing, const DatasetInfo& info) {
  const std::string changes = describe_changes(existing.settings, info.settings);
  const std::string path = dataset_path(options).string();
  if (changes.empty()) {
    log::info("{} is up to date", path);
    return true;
  }
  if (holds_checkpoints(options.run_dir()) && !options.flag("overwrite")) {
    throw InputError(
        "{} holds checkpoints that were trained on {}, and its data would change: {}. "
        "Give another --run-dir, or start again with --overwrite",
        options.run_dir().string(), path, changes);
  }
  log::info("making {} again: {}", path, changes);
  return false;
}

class Preprocessor {
 public:
  Preprocessor(const Options& options, const World& world)
      : options_(options),
        world_(world),
        path_(dataset_path(options)),
        layout_(options),
        train_(options, "train_file", world),
        eval_(options, "eval_file", world),
        plan_{.eval_fraction = options.real("eval_fraction"),
              .seed = static_cast<uint64_t>(options.integer("seed"))} {}

  void run() {
    const auto start = Clock::now();
    if (describe_and_compare()) return;
    const fs::path folder = fs::absolute(path_).parent_path();
    world_.together([&] { load_tokenizer(); });
    world_.on_root([&] { create_folder(folder); });
    Spool train(folder);
    Spool eval(folder);
    tokenise(train_, "--train-file", train);
    if (options_.given("eval_file")) tokenise(eval_, "--eval-file", eval);
    const auto summaries = write_dataset(path_, plan_, train, eval, world_);
    world_.on_root([&] {
      log_split(Split::kTrain, summaries[0], rules_.task);
      log_split(Split::kEval, summaries[1], rules_.task);
      log_first_example(Dataset(path_), tokenizer_.value());
      log::info("wrote {} ({}) in {:.1f} s", path_.string(),
                log::bytes(static_cast<double>(fs::file_size(path_))), seconds_since(start));
    });
  }

 private:
  // Fills in what the dataset is made from, and returns whether such a dataset exists.
  bool describe_and_compare() {
    DatasetInfo& info = plan_.info;
    std::optional<DatasetInfo> existing;
    world_.together([&] {
      info.tokenizer_fingerprint = tokenizer_fingerprint(options_.tokenizer_folder());
      rules_ = choose_rules(options_, layout_, train_.files());
      if (world_.is_root()) existing = read_existing(options_);
    });
    info.task = rules_.task;
    info.settings = describe_options(options_, rules_, info.tokenizer_fingerprint);
    info.inputs_stamp = to_hex(random_key(train_.stamp(), eval_.stamp()));
    // Files that nothing has touched needn't be read to know their contents.
    const bool is_untouched = world_.any(existing && existing->inputs_stamp == info.inputs_stamp);
    const auto describe_files = [&](const char* option, const Corpus& corpus) {
      if (!options_.given(option)) return std::string("unset");
      if (is_untouched) return world_.broadcast(existing ? existing->settings[option] : "");
      return fmt::format("{} bytes with the hash {}", corpus.bytes(), corpus.fingerprint());
    };
    info.settings["train_file"] = describe_files("train_file", train_);
    info.settings["eval_file"] = describe_files("eval_file", eval_);
    bool is_done = false;
    world_.on_root([&] { is_done = existing && is_up_to_date(options_, *existing, info); });
    return world_.any(is_done);
  }

  void load_tokenizer() {
    const Tokenizer& tokenizer = tokenizer_.emplace(options_.tokenizer_folder());
    const size_t wrapping = tokenizer.prefix().size() + tokenizer.suffix().size();
    if (rules_.max_length <= wrapping) {
      throw InputError("--max-length {} leaves no room beside the tokenizer's {} special tokens",
                       rules_.max_length, wrapping);
    }
    if (!rules_.concatenate) return;
    plan_.block_width = static_cast<int64_t>(rules_.max_length);
    if (rules_.task != Task::kMlm) return;
    plan_.block_width -= static_cast<int64_t>(wrapping);
    plan_.block_prefix.assign(tokenizer.prefix().begin(), tokenizer.prefix().end());
    plan_.block_suffix.assign(tokenizer.suffix().begin(), tokenizer.suffix().end());
  }

  static void create_folder(const fs::path& folder) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) throw InputError("cannot create {}: {}", folder.string(), error.message());
  }

  void tokenise(const Corpus& corpus, std::string_view option, Spool& spool) {
    const size_t files = corpus.files().size();
    log::info("tokenising {} ({} in {} file{}) for the task {}, on {} rank{}", option,
              log::bytes(static_cast<double>(corpus.bytes())), files, files == 1 ? "" : "s",
              task_name(rules_.task), world_.size(), world_.size() == 1 ? "" : "s");
    ExampleMaker maker(tokenizer_.value(), options_.tokenizer_folder(), layout_, rules_, spool);
    const ReadOptions reading{.columns = layout_.columns(),
                              .passages = rules_.concatenate && !layout_.has_template(),
                              .skip_bad_records = options_.flag("skip_bad_records")};
    const int64_t skipped = corpus.read(reading, [&](const Record& record) { maker.add(record); });
    const Tally& own = maker.tally();
    const Tally all{world_.sum(own.records), world_.sum(own.split), world_.sum(own.cut),
                    world_.sum(own.emptied), world_.sum(own.empty)};
    const std::string losses = describe_losses(all, skipped);
    const std::string outcome = fmt::format("{} records{}{}", log::count(all.records + skipped),
                                            losses.empty() ? "" : ": ", losses);
    if (world_.sum(spool.tokens) == 0) {
      throw InputError("{} gives no example with a label to learn from ({}); {}", option, outcome,
                       all.emptied > 0 ? "raise --max-length or --max-target-length"
                                       : "check the files and the fields that are read");
    }
    log::info("read {}", outcome);
  }

  const Options& options_;
  const World& world_;
  fs::path path_;
  RecordLayout layout_;
  Corpus train_;
  Corpus eval_;
  DatasetPlan plan_;
  ExampleRules rules_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace

void preprocess(const Options& options, const World& world) {
  if (options.given("eval_file") && options.real("eval_fraction") > 0) {
    throw InputError("--eval-file and --eval-fraction both say what to hold out; keep one");
  }
  if (options.given("train_file")) {
    Preprocessor(options, world).run();
    return;
  }
  // A job may train on a dataset that an earlier one made.
  world.on_root([&] {
    const fs::path path = dataset_path(options);
    if (!fs::exists(path) || options.given("eval_file")) {
      throw InputError("--train-file is needed: the text to make {} from", path.string());
    }
    const Dataset dataset(path);
    // Options that only repeat how it was made are welcome; others can't be applied.
    Settings asked = options.result_settings(kPreprocess);
    std::erase_if(asked, [&](const auto& setting) {
      return !options.given(setting.first) || setting.first == "seed" ||
             setting.first == "vocab_size";
    });
    if (const std::string changes = describe_changes(dataset.info().settings, asked);
        !changes.empty()) {
      throw InputError("{} was made with other options ({}); give --train-file to make it again",
                       path.string(), changes);
    }
    log::info("using {} as it is, since no --train-file is given", path.string());
  });
}

}  // namespace riata
