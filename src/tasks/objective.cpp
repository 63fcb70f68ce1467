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

void check_dataset(const DatasetInfo& info, const Model& model, const TokenizerChoice& choice,
                   const std::string& path) {
  if (info.tokenizer_fingerprint != TokenizerFiles(choice).fingerprint()) {
    throw InputError(
        "{} was made with another tokenizer than the one in {}; run riata-preprocess "
        "again with this model, and the same --chat-template, --eos-token and --add-tokens",
        path, choice.folder.string());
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

}  // namespace

Objective objective_for(const Dataset& dataset, const Model& model, const TokenizerChoice& choice,
                        const TaskOptions& options) {
  check_dataset(dataset.info(), model, choice, dataset.path().string());
  const Task task = dataset.info().task;
  if (task == Task::kMlm) return masked_objective(model, choice, options);
  return task == Task::kSeq2Seq ? seq2seq_objective(model) : causal_objective(model.balancing > 0);
}

}  // namespace riata
