#include "data/example_rules.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "model/facts.h"

namespace riata {
namespace {

constexpr int64_t kLongestDefault = 2048;

// The config of --model, or else the one beside the tokenizer; undefined if there is none.
Datum read_config(const DataOptions& options) {
  const fs::path folder = options.model ? options.model_folder() : options.tokenizer_folder();
  const fs::path path = folder / "config.json";
  try {
    return fs::exists(path) ? from_json(read_file(path)) : Datum();
  } catch (const BadRecord& fault) {
    throw InputError("{}: {}; download the model again", path.string(), fault.what());
  }
}

FamilyFacts family_of(const Datum& config) { return facts_of(config["model_type"].as_string()); }

std::optional<int64_t> position_limit(const Datum& config) {
  if (config["text_config"].is_object()) return position_limit(config["text_config"]);
  const Datum& positions = config["n_positions"].is_integer() ? config["n_positions"]
                                                              : config["max_position_embeddings"];
  if (!positions.is_integer()) return std::nullopt;
  const int64_t pad = config["pad_token_id"].is_integer() ? config["pad_token_id"].as_integer() : 1;
  return positions.as_integer() -
         family_of(config).first_position(std::clamp<int64_t>(pad, 0, 1 << 30));
}

// Whether the first record of some source passes.
bool starts_with(const DataOptions& options, const std::vector<InputFile>& files, Task task,
                 const std::function<bool(const RecordLayout&, const Record&)>& test) {
  constexpr int64_t kFirstBytes = int64_t{16} << 20;
  const std::vector<RecordLayout> layouts = RecordLayout::of_sources(options);
  std::vector<ReadOptions> reading = RecordLayout::reading(layouts, task, /*joins=*/false);
  // Plain text has no answers, and a bad record is reported when all of them are read.
  reading.front().skip_bad_records = true;
  bool found = false;
  for (auto first = files.begin(); first != files.end() && !found;) {
    const auto end = std::find_if(
        first, files.end(), [&](const InputFile& file) { return file.source != first->source; });
    const std::vector own(std::exchange(first, end), end);
    if (own.front().format == FileFormat::kText) continue;
    RecordReader reader(own, {0, static_cast<int>(total_bytes(own) / kFirstBytes + 1)}, reading);
    reader.read_next([&](const Record& record) { found = test(layouts[record.source], record); });
  }
  return found;
}

Task choose_task(const DataOptions& options, const Datum& config,
                 const std::vector<InputFile>& files) {
  const bool has_classes =
      std::ranges::any_of(config["architectures"].items(),
                          [](const Datum& name) { return is_classifier(name.as_string()); });
  const bool names_label = std::ranges::any_of(options.of_sources(), [](const DataOptions& source) {
    return source.label_field.has_value();
  });
  if (options.task ? options.task == "classify"
                   : has_classes || names_label || options.problem_type) {
    const auto is_pair = [&](const RecordLayout&, const Record& record) {
      return !names_label && record.fields.field("chosen").is_defined();
    };
    return starts_with(options, files, Task::kClassify, is_pair) ? Task::kReward : Task::kClassify;
  }
  if (options.task) return find_task(*options.task).value();
  const Architecture architecture = family_of(config).architecture;
  if (config["is_encoder_decoder"].as_integer() != 0 ||
      architecture == Architecture::kEncoderDecoder) {
    return Task::kSeq2Seq;
  }
  if (architecture == Architecture::kEncoder) return Task::kMlm;
  const bool has_answer =
      options.target_template || starts_with(options, files, Task::kSft, &RecordLayout::has_answer);
  return has_answer ? Task::kSft : Task::kCausal;
}

void require_read(const DataOptions& options, Task task) {
  const bool classifies = task == Task::kClassify;
  for (const auto& [name, is_read] : {std::pair("label_field", has_labels(task)),
                                      {"text_pair_field", classifies},
                                      {"problem_type", needs_classifier(task)},
                                      {"target_template", !classifies && !has_pairs(task)}}) {
    if (is_read || !options.given(name)) continue;
    throw InputError("the task {} doesn't read {}; leave it out, or choose another --task",
                     task_name(task), flag_name(name));
  }
}

}  // namespace

ExampleRules choose_rules(const DataOptions& options, const std::vector<InputFile>& files) {
  const Datum config = read_config(options);
  ExampleRules rules{.task = choose_task(options, config, files),
                     .concatenate = options.concatenate,
                     .is_guessed = !options.task};
  rules.learns_plain_text = rules.task == Task::kSft && !options.sources.empty();
  for (const Datum& name : config["architectures"].items())
    require_head(name.as_string(), needs_classifier(rules.task));
  for (const DataOptions& source : options.of_sources()) require_read(source, rules.task);
  const std::optional<int64_t> limit = position_limit(config);
  rules.max_length = options.max_length.value_or(
      std::clamp<int64_t>(limit.value_or(kLongestDefault), 2, kLongestDefault));
  rules.max_target_length = options.max_target_length.value_or(rules.max_length);
  if (limit && std::cmp_greater(rules.max_length, *limit) &&
      !family_of(config).has_relative_positions) {
    throw InputError("--max-length is {}, but the model has {} positions; give at most that",
                     rules.max_length, *limit);
  }
  if (rules.concatenate && has_flags(rules.task)) {
    throw InputError(
        "--concatenate suits the tasks causal and mlm, and this one is {}; leave it "
        "out, or choose --task causal to learn every token",
        task_name(rules.task));
  }
  if (options.max_target_length && !has_targets(rules.task)) {
    throw InputError(
        "--max-target-length suits the tasks sft and seq2seq, and this one is {}; "
        "leave it out, or give a --target-template",
        task_name(rules.task));
  }
  return rules;
}

}  // namespace riata
