#include "tasks/objective.h"

#include "base/error.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

void check_task(Task task, Architecture architecture, const std::string& path) {
  const auto refuse = [&](const char* kind, const char* tasks) {
    throw InputError("{} was made for the task {}, but this model is {}; preprocess with --task {}",
                     path, task_name(task), kind, tasks);
  };
  if (architecture == Architecture::kEncoder) {
    if (task != Task::kMlm) refuse("an encoder", "mlm");
  } else if (architecture == Architecture::kEncoderDecoder) {
    if (task != Task::kSeq2Seq) refuse("an encoder-decoder", "seq2seq");
  } else if (task != Task::kCausal && task != Task::kSft) {
    refuse("a decoder", "causal or sft");
  }
}

void check_dataset(const DatasetInfo& info, const Model& model, const fs::path& tokenizer_folder,
                   const std::string& path) {
  if (info.tokenizer_fingerprint != tokenizer_fingerprint(tokenizer_folder)) {
    throw InputError(
        "{} was made with another tokenizer than the one in {}; run riata-preprocess "
        "again with this model",
        path, tokenizer_folder.string());
  }
  check_task(info.task, model.family.architecture, path);
  if (info.max_token_id >= model.vocab_size) {
    throw InputError(
        "{} holds the token id {}, but the model's vocab_size is {}; use a tokenizer "
        "that fits the model",
        path, info.max_token_id, model.vocab_size);
  }
  if (info.longest_example > model.max_length) {
    throw InputError(
        "{} holds an example of {} tokens, but the model takes {}; preprocess with "
        "--max-length {}",
        path, info.longest_example, model.max_length, model.max_length);
  }
}

void add_masking(Objective& objective, const Model& model, const fs::path& tokenizer_folder,
                 const TaskOptions& options) {
  const Tokenizer tokenizer(tokenizer_folder);
  const std::optional<int32_t> mask = tokenizer.special_ids().mask;
  if (!mask || *mask >= model.vocab_size) {
    throw InputError(
        "the tokenizer in {} has no mask token that the model knows, and mlm needs one",
        tokenizer_folder.string());
  }
  objective.chosen_share = options.mlm_probability;
  objective.masked_share = options.mask_replace_prob;
  objective.swapped_share = options.random_replace_prob;
  if (objective.masked_share + objective.swapped_share > 1 + 1e-9) {
    throw InputError("--mask-replace-prob and --random-replace-prob add up to over 1; lower one");
  }
  objective.mask_id = *mask;
  objective.vocab_size =
      static_cast<int32_t>(std::min<int64_t>(tokenizer.vocab_size(), model.vocab_size));
  objective.special_ids.assign(tokenizer.all_special_ids().begin(),
                               tokenizer.all_special_ids().end());
}

}  // namespace

Objective objective_for(const Dataset& dataset, const Model& model,
                        const fs::path& tokenizer_folder, const TaskOptions& options) {
  check_dataset(dataset.info(), model, tokenizer_folder,
                DataOptions{options}.dataset_path().string());
  Objective objective{.task = dataset.info().task,
                      .seed = options.seed,
                      .decoder_start_id = model.decoder_start_id};
  if (objective.task == Task::kMlm) add_masking(objective, model, tokenizer_folder, options);
  return objective;
}

}  // namespace riata
