#include <cmath>
#include <deque>
#include <numeric>
#include <optional>

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "cluster/folder_lock.h"
#include "data/dataset_request.h"
#include "data/dataset_writer.h"
#include "data/examples.h"
#include "data/options.h"
#include "data/summary.h"
#include "options/run_record.h"

namespace riata {
namespace {

// From the sizes that the sources have in the two spools. A block goes with its first token.
struct SpoolOptions : Options {
  std::optional<fs::path> local_dir = if_given("local_dir");
};

std::vector<SourceInfo> divide_among(const std::vector<DataSource>& sources,
                                     const std::vector<int64_t>& train,
                                     const std::vector<int64_t>& eval, const DatasetSpec& spec) {
  const auto first_of = [&](const std::vector<int64_t>& sizes, size_t source) {
    const int64_t before =
        std::reduce(sizes.begin(), sizes.begin() + static_cast<ptrdiff_t>(source));
    return divide_up(before, std::max<int64_t>(spec.block_width, 1));
  };
  const HeldOut held_out =
      HeldOut::of(first_of(train, train.size()), spec.eval_fraction, spec.seed);
  double weights = 0;
  for (const DataSource& source : sources) weights += source.weight.value_or(0);
  std::vector<SourceInfo> all;
  for (size_t i = 0; i < sources.size(); ++i) {
    const int64_t first = first_of(train, i);
    const int64_t end = first_of(train, i + 1);
    const int64_t held = held_out.count_before(end) - held_out.count_before(first);
    const int64_t examples = end - first - held;
    if (examples == 0)
      throw InputError("the source {} gives no example to train on; check its files",
                       sources[i].name);
    const std::optional<double>& weight = sources[i].weight;
    const double drawn =
        weight ? *weight / weights * static_cast<double>(held_out.total - held_out.count)
               : sources[i].repeats.value_or(1) * static_cast<double>(examples);
    all.push_back({sources[i].name, examples, held + first_of(eval, i + 1) - first_of(eval, i),
                   std::max<int64_t>(std::llround(drawn), 1)});
  }
  return all;
}

class Preprocessor {
 public:
  Preprocessor(const DataOptions& options, const DatasetRequest& request, const World& world)
      : options_(options),
        world_(world),
        inputs_(request.inputs()),
        rules_(request.rules()),
        layouts_(RecordLayout::of_sources(options)),
        spec_{
            .info = request.info(), .eval_fraction = options.eval_fraction, .seed = options.seed} {}

  void run() {
    const auto start = Clock::now();
    const fs::path path = options_.dataset_path();
    const fs::path folder = fs::absolute(path).parent_path();
    for (const std::string& note : inputs_.notes) log::write_info(note);
    for (const std::string& loss : inputs_.losses) log::write_loss(loss);
    world_.together([&] { load_tokenizer(); });
    world_.on_root([&] { create_folder(folder); });
    const fs::path spools = SpoolOptions{options_.command()}.local_dir.value_or(folder);
    world_.together([&] { create_folder(spools); });
    Spool train(spools);
    Spool eval(spools);
    const std::vector<int64_t> train_sizes = tokenise(Split::kTrain, train);
    // Whatever their shape, held-out records are scored as the training ones are learnt.
    rules_.is_guessed = rules_.is_guessed && inputs_.train.empty();
    const std::vector<int64_t> eval_sizes = tokenise(Split::kEval, eval);
    if (rules_.task == Task::kReward) spec_.info.classes = {Problem::kRegression, {"0"}};
    if (rules_.task == Task::kClassify)
      spec_.info.classes =
          classes_.finish(find_problem(options_.problem_type.value_or("")), world_);
    if (!options_.sources.empty())
      spec_.info.sources = divide_among(options_.sources, train_sizes, eval_sizes, spec_);
    const auto summaries = write_dataset(path, spec_, train, eval, world_);
    world_.on_root([&] {
      log_split(Split::kTrain, summaries[0], rules_.task);
      log_split(Split::kEval, summaries[1], rules_.task);
      if (inputs_.train.empty()) return;
      log_classes_and_sources(spec_.info);
      log_first_example(Dataset(path), tokenizer_.value());
      log::info("wrote {} ({}) in {:.1f} s", path.string(), log::bytes(fs::file_size(path)),
                seconds_since(start));
    });
  }

 private:
  void load_tokenizer() {
    const Tokenizer& tokenizer = tokenizer_.emplace(TokenizerFiles(options_.tokenizer()));
    const size_t wrapping = tokenizer.prefix().size() + tokenizer.suffix().size();
    if (rules_.max_length <= wrapping) {
      throw InputError("--max-length {} leaves no room beside the tokenizer's {} special tokens",
                       rules_.max_length, wrapping);
    }
    // GPT-2 calls its EOS the unknown token too.
    const SpecialIds& special = tokenizer.special_ids();
    if (special.unk != special.eos && special.unk != special.bos) spec_.unknown_id = special.unk;
    if (!rules_.concatenate) return;
    spec_.block_width = static_cast<int64_t>(rules_.max_length);
    if (rules_.task != Task::kMlm) return;
    spec_.block_width -= static_cast<int64_t>(wrapping);
    spec_.block_prefix.assign(tokenizer.prefix().begin(), tokenizer.prefix().end());
    spec_.block_suffix.assign(tokenizer.suffix().begin(), tokenizer.suffix().end());
  }

  static void create_folder(const fs::path& folder) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) throw InputError("cannot create {}: {}", folder.string(), error.message());
  }

  // Returns each source's examples, or with --concatenate its tokens.
  std::vector<int64_t> tokenise(Split split, Spool& spool) {
    const std::vector<InputFile>& files = split == Split::kTrain ? inputs_.train : inputs_.eval;
    const std::string_view option = split == Split::kTrain ? "--train-file" : "--eval-file";
    std::vector<int64_t> sizes(layouts_.size());
    if (files.empty()) return sizes;
    log::info("tokenising {} ({} in {} file{}) for the task {}, on {} rank{}", option,
              log::bytes(total_bytes(files)), files.size(), files.size() == 1 ? "" : "s",
              task_name(rules_.task), world_.size(), world_.size() == 1 ? "" : "s");
    std::deque<ExampleMaker> makers;
    for (const RecordLayout& layout : layouts_) {
      makers.emplace_back(
          tokenizer_.value(), options_.tokenizer(), layout, rules_, spool,
          [&](const std::string& label) { classes_.add(label, split == Split::kEval); });
    }
    const int64_t& size = rules_.concatenate ? spool.tokens : spool.examples;
    const int64_t skipped =
        Corpus(files, world_)
            .read(RecordLayout::reading(layouts_, rules_.task, rules_.concatenate),
                  [&](const Record& record) {
                    const int64_t before = size;
                    makers[record.source].add(record);
                    sizes[record.source] += size - before;
                  });
    world_.sum(sizes);
    Tally own;
    for (const ExampleMaker& maker : makers) own += maker.tally();
    const Tally all = own.summed(world_);
    const std::string losses = describe_losses(all, skipped);
    const std::string outcome = fmt::format("{} records{}{}", log::count(all.records + skipped),
                                            losses.empty() ? "" : ": ", losses);
    if (world_.sum(spool.tokens) == 0) {
      throw InputError("{} gives no example with a label to learn from ({}); {}", option, outcome,
                       all.emptied > 0 ? "raise --max-length or --max-target-length"
                                       : "check the files and the fields that are read");
    }
    log::info("read {}", outcome);
    warn_of_losses(all, option, rules_);
    return sizes;
  }

  const DataOptions& options_;
  const World& world_;
  const Inputs& inputs_;
  ExampleRules rules_;
  std::vector<RecordLayout> layouts_;
  ClassFinder classes_;
  DatasetSpec spec_;
  std::optional<Tokenizer> tokenizer_;
};

// A job may train on a dataset that an earlier one made.
void use_as_it_is(const DataOptions& options, const World& world) {
  const fs::path path = options.dataset_path();
  DatasetInfo info;
  world.together([&] {
    if (!fs::exists(path) || !options.eval_file.empty()) {
      throw InputError("--train-file is needed: the text to make {} from", path.string());
    }
    info = Dataset(path).info();
  });
  require_as_asked(options, info, world);
  log::info("using {} as it is, since no --train-file is given", path.string());
}

bool belongs_to_run(const fs::path& dataset, const fs::path& run_dir) {
  const auto record = RunRecord::read(run_dir);
  return resolved(dataset) == resolved(run_dir / "data.h5") ||
         (record && resolved(record->dataset) == resolved(dataset));
}

}  // namespace

void preprocess(const DataOptions& options, const World& world) {
  if (options.train_file.empty()) return use_as_it_is(options, world);
  const fs::path path = options.dataset_path();
  Inputs inputs = find_inputs(options, world);
  bool is_the_runs = false;
  world.on_root([&] { is_the_runs = belongs_to_run(path, options.run_dir()); });
  const auto lock = world.any(is_the_runs) ? lock_folder(options.run_dir(), world) : nullptr;

  const DatasetRequest request(options, std::move(inputs), world);
  bool is_met = false;
  world.together([&] { is_met = request.is_met({world.rank(), world.size()}); });
  if (!world.any(!is_met)) {
    log::info("{} is up to date", path.string());
    for (const std::string& loss : request.inputs().losses) log::write_loss(loss);
    for (const std::string& loss : request.existing().value().info().losses) log::write_loss(loss);
    return;
  }
  world.on_root([&] {
    if (const std::string changes = request.require_replaceable(); !changes.empty()) {
      log::info("making {} again: {}", path.string(), changes);
    } else if (fs::exists(path)) {
      log::warning("{} is half-written or damaged, so it is made again", path.string());
    }
  });
  Preprocessor(options, request, world).run();
}

void make_test_set(const DataOptions& options, const World& world) {
  const DatasetRequest request(options, find_inputs(options, world), world);
  Preprocessor(options, request, world).run();
}

}  // namespace riata
