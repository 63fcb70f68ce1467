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
  if (needs_classifier(task)) return;
  if (architecture == Architecture::kEncoder) {
    if (task != Task::kMlm) refuse("an encoder", "mlm");
  } else if (architecture == Architecture::kEncoderDecoder) {
    if (task != Task::kSeq2Seq) refuse("an encoder-decoder", "seq2seq");
  } else if (task == Task::kMlm || task == Task::kSeq2Seq) {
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
  // Each of a pair's two sequences is within the limit that it was made with.
  const int64_t longest =
      has_pairs(info.task)
          ? std::min<int64_t>(info.longest_example, std::stoll(info.settings.at("max_length")))
          : info.longest_example;
  if (longest > model.max_length) {
    throw InputError(
        "{} holds an example of {} tokens, but the model takes {}; preprocess with "
        "--max-length {}",
        path, longest, model.max_length, model.max_length);
  }
}

}  // namespace

Objective objective_for(const Dataset& dataset, const Model& model, const TokenizerChoice& choice,
                        const TaskOptions& options) {
  check_dataset(dataset.info(), model, choice, dataset.path().string());
  const Task task = dataset.info().task;
  for (const auto& [name, tasks] : loss_options()) {
    const bool is_read = std::ranges::count(tasks, task) > 0;
    if (is_read || options.all_settings().at(name) == default_setting(name)) continue;
    throw InputError("the task {} doesn't read {}; leave it out, or choose another --task",
                     task_name(task), flag_name(name));
  }
  switch (task) {
    case Task::kCausal:
    case Task::kSft:
      return causal_objective(model.balancing > 0);
    case Task::kSeq2Seq:
      return seq2seq_objective(model);
    case Task::kMlm:
      return masked_objective(model, choice, options);
    case Task::kDpo:
    case Task::kKto:
      return preference_objective(task, options, model.balancing > 0);
    case Task::kClassify:
      return class_objective(model, dataset.info().classes);
    case Task::kReward:
      return reward_objective(model);
  }
  throw Error("the task {} has no objective", task_name(task));
}

}  // namespace riata
