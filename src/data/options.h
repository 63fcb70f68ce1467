#pragma once

#include "cluster/world.h"
#include "options/mixture.h"

namespace riata {

struct DataOptions : Options {
  bool overwrite = flag("overwrite");
  uint64_t seed = integer("seed");
  std::optional<std::string> model = if_given("model");
  std::optional<int64_t> vocab_size = if_given<int64_t>("vocab_size");
  std::vector<std::string> train_file = list("train_file");
  std::vector<std::string> eval_file = list("eval_file");
  std::vector<DataSource> sources = read_sources(list("source"));
  double eval_fraction = real("eval_fraction");
  bool says_what_to_hold_out = given("eval_file") || given("eval_fraction");
  std::optional<std::string> task = if_given("task");
  std::optional<std::string> text_field = if_given("text_field");
  std::optional<std::string> text_pair_field = if_given("text_pair_field");
  std::optional<std::string> label_field = if_given("label_field");
  std::optional<std::string> problem_type = if_given("problem_type");
  std::optional<std::string> source_template = if_given("source_template");
  std::optional<std::string> target_template = if_given("target_template");
  std::optional<int64_t> max_length = if_given<int64_t>("max_length");
  std::optional<int64_t> max_target_length = if_given<int64_t>("max_target_length");
  bool concatenate = flag("concatenate");
  bool skip_bad_records = flag("skip_bad_records");
  std::optional<fs::path> dataset = if_given("dataset");
  std::optional<int64_t> max_eval_samples = if_given<int64_t>("max_eval_samples");

  [[nodiscard]] TokenizerChoice tokenizer() const { return with_token_changes(tokenizer_folder()); }
  [[nodiscard]] fs::path dataset_path() const { return dataset.value_or(run_dir() / "data.h5"); }
  // Those of each source of a mixture, or else these alone.
  [[nodiscard]] std::vector<DataOptions> of_sources() const {
    std::vector<DataOptions> all;
    all.reserve(sources.size());
    for (const DataSource& source : sources) all.push_back({with_keys(source.keys)});
    return sources.empty() ? std::vector{*this} : all;
  }
  // How many of the held-out examples are evaluated.
  [[nodiscard]] int64_t held_out_count(int64_t examples) const {
    return std::min(examples, max_eval_samples.value_or(examples));
  }
};

// The work of riata-preprocess: makes the dataset, unless it is already what the options describe.
void preprocess(const DataOptions& options, const World& world);

// Collective. Makes --dataset of --eval-file alone, whatever is there.
void make_test_set(const DataOptions& options, const World& world);

// The work of riata-tokenizer: trains on --train-file, and writes tokenizer/ in the run folder
// unless the same inputs already made it. Collective.
void train_tokenizer(const DataOptions& options, const World& world);

// What it would find, without MPI. Throws the InputError that it would.
bool tokenizer_is_up_to_date(const DataOptions& options);

}  // namespace riata
