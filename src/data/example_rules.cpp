#include "data/example_rules.h"

#include <algorithm>
#include <optional>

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

bool first_record_has_answer(const RecordLayout& layout, const std::vector<InputFile>& files) {
  // Plain text has no answers, and a bad record is reported when all of them are read.
  if (files.empty() || files.front().format == FileFormat::kText) return false;
  constexpr int64_t kFirstBytes = int64_t{16} << 20;
  const Portion first_part{0, static_cast<int>(total_bytes(files) / kFirstBytes + 1)};
  RecordReader reader(files, first_part, {.columns = layout.columns(), .skip_bad_records = true});
  bool has_answer = false;
  reader.read_next([&](const Record& record) { has_answer = layout.has_answer(record); });
  return has_answer;
}

Task choose_task(const DataOptions& options, const Datum& config, const RecordLayout& layout,
                 const std::vector<InputFile>& files) {
  if (options.task) return find_task(*options.task).value();
  const Architecture architecture = family_of(config).architecture;
  if (config["is_encoder_decoder"].as_integer() != 0 ||
      architecture == Architecture::kEncoderDecoder) {
    return Task::kSeq2Seq;
  }
  if (architecture == Architecture::kEncoder) return Task::kMlm;
  const bool has_answer = options.target_template || first_record_has_answer(layout, files);
  return has_answer ? Task::kSft : Task::kCausal;
}

}  // namespace

ExampleRules choose_rules(const DataOptions& options, const RecordLayout& layout,
                          const std::vector<InputFile>& files) {
  const Datum config = read_config(options);
  for (const Datum& name : config["architectures"].items()) require_language_head(name.as_string());
  ExampleRules rules{.task = choose_task(options, config, layout, files),
                     .concatenate = options.concatenate,
                     .is_guessed = !options.task};
  const std::optional<int64_t> limit = position_limit(config);
  rules.max_length = options.max_length.value_or(
      std::clamp<int64_t>(limit.value_or(kLongestDefault), 2, kLongestDefault));
  rules.max_target_length = options.max_target_length.value_or(rules.max_length);
  if (limit && std::cmp_greater(rules.max_length, *limit) &&
      !family_of(config).has_relative_positions) {
    throw InputError("--max-length is {}, but the model has {} positions; give at most that",
                     rules.max_length, *limit);
  }
  if (rules.concatenate && has_targets(rules.task)) {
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
