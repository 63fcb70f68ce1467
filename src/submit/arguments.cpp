#include "submit/arguments.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "options/sources.h"
#include "report/comparison.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

constexpr size_t kMostRuns = 256;
constexpr size_t kLongestLabel = 40;

std::string with_long_flag(const std::string& word) {
  static const std::map<std::string, std::string> kLong{
      {"-N", "--nodes"}, {"-p", "--partition"}, {"-t", "--time"}, {"-A", "--account"}};
  const auto found = kLong.find(word.substr(0, 2));
  if (found == kLong.end()) return word;
  return found->second + (word.size() > 2 ? "=" + word.substr(2) : "");
}

// Fit for the name of a folder or a job.
std::string plain(std::string text) {
  const auto is_odd = [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; };
  std::ranges::replace_if(text, is_odd, '_');
  return text;
}

struct SweepAxis {
  const Option* option;
  Words values;
};

SweepAxis read_axis(const std::string& word, const Arguments& arguments) {
  const size_t equals = word.find('=');
  const std::string key(trim(word.substr(0, equals)));
  const Spelling spelling = find_option(key);
  const Option* option = spelling.implies.empty() ? spelling.option : nullptr;
  if (equals == std::string::npos)
    throw InputError("--sweep takes a key with its values, as in --sweep learning_rate=1e-5,3e-5");
  if (option == nullptr) {
    const std::string_view nearest = nearest_option(key);
    throw InputError("--sweep {}: there is no such key{}", key,
                     nearest.empty() ? "" : fmt::format("; the nearest is {}", nearest));
  }
  if ((option->steps & kFinetune) == 0 || option->name == "run_dir" || option->name == "output")
    throw InputError("--sweep {}: runs can't differ in this; submit them one by one", key);
  for (const Assignment& flag : read_command_line(arguments.for_job, kEveryStep).flags) {
    if (flag.spelling.option == option)
      throw InputError("{} is also swept; leave the flag out", flag.origin);
  }
  SweepAxis axis{option};
  std::set<OptionValue> seen;
  for (const std::string& value : split_at(word.substr(equals + 1), ',')) {
    if (trim(value).empty()) continue;
    axis.values.emplace_back(trim(value));
    if (!seen.insert(parse_value(*option, {axis.values.back()}, "--sweep " + key)).second)
      throw InputError("--sweep {} has the value {} twice", key, value);
  }
  if (axis.values.empty()) throw InputError("--sweep {} has no value", key);
  return axis;
}

std::string label_of(const SweepAxis& axis, const std::string& value) {
  const std::string label =
      plain(value.substr(value.size() - std::min(value.size(), kLongestLabel)));
  const std::string tag = label == value ? "" : "-" + to_hex(hash_text(value)).substr(0, 6);
  return fmt::format("{}={}{}", axis.option->name, label, tag);
}

}  // namespace

Arguments::Arguments(const Words& words) {
  const Words joined = join_texts_to_flags(words);
  bool follows_own = false;
  for (size_t i = 0; i < joined.size(); ++i) {
    std::string word = with_long_flag(joined[i]);
    const size_t equals = word.find('=');
    const Option* option =
        word.starts_with("--") ? find_option(word.substr(2, equals - 2)).option : nullptr;
    const bool is_own = option != nullptr && (option->steps & (kSubmit | kFinetune)) == kSubmit;
    if (is_own && option->kind != Kind::kFlag && equals == std::string::npos) {
      if (option->name == "sbatch")
        throw InputError("join an option to --sbatch with =, as in --sbatch=--mem=64G");
      ++i;
      if (i == joined.size() || joined[i].starts_with("--"))
        throw InputError("{} needs a value", word);
      word += "=" + joined[i];
    }
    // A recipe that follows one of ours would join the list of a flag like --train-file.
    const bool is_recipe = follows_own && !word.starts_with('-');
    Words& list = is_own ? for_submit : for_job;
    list.insert(is_recipe ? list.begin() : list.end(), word);
    follows_own = is_own;
  }
}

Options Arguments::options(const Words& of_run) const {
  Words words = for_job;
  for (const Words* more : {&of_run, &for_submit})
    words.insert(words.end(), more->begin(), more->end());
  const bool checks = std::ranges::any_of(
      for_submit, [](const std::string& word) { return lower_case(word) == "--check"; });
  return Options(words, kSubmit | (checks ? kCheck : kFinetune));
}

std::vector<Run> runs_of(const Arguments& arguments, const SubmitOptions& options) {
  const fs::path folder = options.run_dir();
  if (options.sweep.empty()) return {{folder, options.dataset}};
  if (!Options(arguments.for_submit).given("sweep"))
    throw InputError("a recipe is one run; take sweep out of it, and give it as --sweep");
  if (options.given("output") || options.given("vocab_size")) {
    throw InputError(
        "each run of a sweep has its own model and they share a tokenizer, so leave "
        "--output out, and in place of --vocab-size give a --tokenizer");
  }
  if (is_run_folder(folder))
    throw InputError("{} holds a single run; give the sweep another --run-dir", folder.string());

  struct Combination {
    Run run;
    std::string name, data;
  };
  std::vector<Combination> all(1);
  std::set<const Option*> swept;
  for (const std::string& word : options.sweep) {
    const SweepAxis axis = read_axis(word, arguments);
    const Option& option = *axis.option;
    if (!swept.insert(&option).second)
      throw InputError("{} is swept twice; give all its values at once", option.name);
    if (all.size() * axis.values.size() > kMostRuns)
      throw InputError("a sweep may have {} runs; divide this one", kMostRuns);
    // Training takes a dataset that was made with another seed.
    const bool changes_data = (option.steps & kPreprocess) != 0 && option.name != "seed";
    const bool changes_plan = (option.kind != Kind::kReal && option.name != "seed") ||
                              option.name == "epochs" || changes_data;
    std::vector<Combination> longer;
    for (const Combination& start : all) {
      for (const std::string& value : axis.values) {
        Combination& next = longer.emplace_back(start);
        const std::string label = label_of(axis, value);
        next.run.flags.push_back(flag_name(option.name) + "=" + value);
        next.name += (next.name.empty() ? "" : ",") + label;
        if (changes_data || (option.name == "seed" && options.given("eval_fraction")))
          next.data += "-" + label;
        if (changes_plan) next.run.shape += label;
      }
    }
    all = std::move(longer);
  }
  std::vector<Run> runs;
  for (auto& [run, name, data] : all) {
    run.folder = folder / name;
    run.flags.insert(run.flags.begin(), "--run-dir=" + run.folder.string());
    if (const SubmitOptions own{arguments.options(run.flags)}; own.given("dataset")) {
      run.dataset = own.dataset;
    } else {
      run.dataset = folder / ("data" + data + ".h5");
      run.flags.push_back("--dataset=" + run.dataset.string());
    }
    runs.push_back(std::move(run));
  }
  return runs;
}

std::string job_name(const fs::path& run_dir) {
  const fs::path folder = resolved(run_dir);
  return fmt::format("riata-{}-{}", plain(folder.filename()).substr(0, 100),
                     to_hex(hash_text(folder.string())).substr(0, 8));
}

}  // namespace riata
