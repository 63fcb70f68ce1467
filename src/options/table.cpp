#include "options/table.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include "options/deepspeed.h"
#include "options/trainer_arguments.h"

namespace riata {
namespace {

OptionGroup run_options() {
  return {
      "Run and model",
      {
          {.name = "run_dir",
           .kind = Kind::kPath,
           .steps = kEveryStep,
           .help = "the folder for all that the run writes; by default runs/NAME, after the "
                   "recipe, under $RIATA_CACHE, $SCRATCH/riata or the current folder",
           .aliases = {{"output_dir"}}},
          {.name = "overwrite",
           .kind = Kind::kFlag,
           .steps = kFinetune,
           .help = "replace results that other inputs or options made",
           .aliases = {{"overwrite_output_dir"}}},
          {.name = "seed",
           .kind = Kind::kInteger,
           .steps = kPreprocess | kTrain | kEvaluate | kGenerate,
           .help = "decides the held-out split, data order, new weights, dropout and samples",
           .fallback = "42",
           .changes_result = true,
           .min = 0},
          {.name = "model",
           .kind = Kind::kModel,
           .steps = kPreprocess | kTrain | kGather | kEvaluate | kGenerate,
           .help =
               "a Hugging Face folder, a PEFT adapter's or a finished run's, or a hub name such as "
               "openai-community/gpt2",
           .aliases = {{"model_name_or_path"}}},
          {.name = "from_scratch",
           .kind = Kind::kFlag,
           .steps = kTrain,
           .help = "start from random weights; the model then needs only its config",
           .changes_result = true},
          {.name = "tokenizer",
           .kind = Kind::kModel,
           .steps = kPreprocess | kTrain | kGather | kEvaluate | kGenerate,
           .help = "a tokenizer other than the model's",
           .aliases = {{"tokenizer_name"}}},
          {.name = "chat_template",
           .kind = Kind::kModel,
           .steps = kPreprocess | kTrain | kEvaluate | kGenerate,
           .help = "a chat template in place of the tokenizer's: a Jinja file, or a model to "
                   "borrow it from, with the special tokens that it uses",
           .aliases = {{"chat_template_path"}}},
          {.name = "eos_token",
           .kind = Kind::kText,
           .steps = kPreprocess | kTrain | kEvaluate | kGenerate,
           .help = "the token that ends a text or a turn, in place of the tokenizer's",
           .changes_result = true},
          {.name = "add_tokens",
           .kind = Kind::kTexts,
           .steps = kPreprocess | kTrain | kEvaluate | kGenerate,
           .help = "tokens to add to the vocabulary; their embeddings are trained, also with LoRA",
           .changes_result = true},
          {.name = "vocab_size",
           .kind = Kind::kInteger,
           .steps = kTokenizer | kPreprocess | kTrain,
           .help = "train a byte-level BPE tokenizer of this size, and use it",
           .changes_result = true,
           .min = 261,
           .max = 4e6},
          {.name = "dropout",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "overrides every dropout rate in the model's config; preferences are learnt "
                   "with none unless this is given",
           .changes_result = true,
           .min = 0,
           .max = 0.99},
      }};
}

std::string canonical(std::string_view spelling) {
  std::string name = lower_case(spelling);
  std::ranges::replace(name, '-', '_');
  return name;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t substitution = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({substitution, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

const std::vector<Job>& jobs() {
  static const std::vector<Job> all{
      {"finetune", kFinetune, "Turns text and a model into a fine-tuned Hugging Face folder."},
      {"tokenizer", kTokenizer, "Trains a tokenizer."},
      {"preprocess", kPreprocess, "Turns text into tokens, in one HDF5 file."},
      {"train", kTrain, "Trains a model, or resumes from the newest checkpoint."},
      {"gather", kGather, "Turns a checkpoint's shards into one Hugging Face folder."},
      {"eval", kEvaluate, "Scores a model on the held-out examples."},
      {"evaluate", kTokenizer | kPreprocess | kEvaluate,
       "Scores a model on the held-out examples, after turning them into tokens if need be."},
      {"report", kReport,
       "Writes report.html, a page of plots, for a running or finished run. Given the folders of "
       "several runs,\nor of a sweep, it writes comparison.html."},
      {"plan", kPlan | kFinetune,
       "Says whether a run fits, and its hours and cost, before it is submitted."},
      {"submit", kSubmit | kFinetune,
       "Checks a fine-tune and downloads its model, then submits it as jobs that wait for each "
       "other.\nIt also takes sbatch's -N, -p, -t and -A."},
      {"generate", kGenerate, "Answers a prompt."},
      {"check", kCheck, "Reports an allocation's ranks, GPUs, allreduce bandwidth and disks."},
  };
  return all;
}

const std::vector<OptionGroup>& option_table() {
  static const std::vector<OptionGroup> table{
      run_options(),        data_options(),      training_options(),   task_options(),
      method_options(),     layout_options(),    checkpoint_options(), gather_options(),
      generation_options(), deepspeed_options(), plan_options()};
  return table;
}

Spelling find_option(std::string_view spelling) {
  const std::string name = canonical(spelling);
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      if (option.name == name) return {&option};
      for (const Alias& alias : option.aliases) {
        if (alias.name == name) return {&option, alias.implies};
      }
    }
  }
  return {.of_trainer = find_trainer_argument(name)};
}

std::string_view nearest_option(std::string_view spelling) {
  const std::string name = canonical(spelling.substr(0, 100));
  std::vector<std::string_view> names;
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      names.push_back(option.name);
      for (const Alias& alias : option.aliases) names.push_back(alias.name);
    }
  }
  const auto distance = [&](std::string_view other) { return edit_distance(name, other); };
  const std::string_view nearest = std::ranges::min(names, {}, distance);
  return 3 * distance(nearest) <= std::max(name.size(), nearest.size()) ? nearest : "";
}

std::string flag_name(std::string_view name) {
  std::string flag = "--" + std::string(name);
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

}  // namespace riata
