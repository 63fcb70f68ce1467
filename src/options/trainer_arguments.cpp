#include "options/trainer_arguments.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "options/table.h"

namespace riata {

const std::vector<TrainerArgument>& trainer_arguments() {
  static const std::vector<TrainerArgument> table{
      // Logging and tracking.
      {{"report_to", "run_name", "project", "logging_dir", "logging_strategy", "logging_first_step",
        "logging_nan_inf_filter", "log_level", "log_level_replica", "log_on_each_node",
        "disable_tqdm", "debug", "skip_memory_metrics", "include_num_input_tokens_seen",
        "include_tokens_per_second", "trackio_space_id", "trackio_bucket_id",
        "trackio_static_space_id"}},
      // Speed and memory.
      {{"dataloader_num_workers",
        "dataloader_pin_memory",
        "dataloader_persistent_workers",
        "dataloader_prefetch_factor",
        "preprocessing_num_workers",
        "dataset_num_proc",
        "overwrite_cache",
        "remove_unused_columns",
        "length_column_name",
        "torch_compile",
        "torch_compile_backend",
        "torch_compile_mode",
        "torch_empty_cache_steps",
        "use_liger_kernel",
        "liger_kernel_config",
        "use_cache",
        "attn_implementation",
        "low_cpu_mem_usage",
        "gradient_checkpointing_kwargs",
        "ddp_backend",
        "ddp_bucket_cap_mb",
        "ddp_broadcast_buffers",
        "ddp_find_unused_parameters",
        "ddp_static_graph",
        "local_rank",
        "fsdp",
        "fsdp_config",
        "full_determinism"}},
      // When to measure and save.
      {{"do_eval", "eval_delay", "eval_on_start", "eval_accumulation_steps",
        "eval_do_concat_batches", "eval_use_gather_object", "batch_eval_metrics",
        "include_for_metrics", "predict_with_generate", "save_safetensors", "save_only_model",
        "save_on_each_node", "enable_jit_checkpoint", "restore_callback_states_from_checkpoint"}},
      {{"hub_model_id", "hub_private_repo", "hub_strategy", "hub_always_push", "hub_revision"}},
      {{"hub_token"}, "riata-fetch reads HF_TOKEN"},
      {{"push_to_hub"}, "upload the model's folder afterwards, with hf upload"},
      {{"do_train"}, "jobs/evaluate.sh scores without training", {"true"}},
      {{"do_predict"}, "score a test set with jobs/evaluate.sh --eval-file"},
      {{"optim"},
       "Riata has only AdamW; to save memory, see --zero and --offload",
       {"adamw_torch", "adamw_torch_fused"}},
      {{"optim_args", "optim_target_modules"}, "AdamW takes --adam-beta1, -beta2 and -epsilon"},
      {{"lr_scheduler_kwargs"}, "the schedules take only --warmup-steps or --warmup-ratio"},
      {{"label_smoothing_factor", "neftune_noise_alpha"},
       "Riata trains on the plain loss; leave it out",
       {"0", "0.0", "none"}},
      {{"average_tokens_across_devices"}, "the loss is always a mean over all ranks", {"true"}},
      {{"label_names"}, "the column must be named labels", {"labels"}},
      {{"data_seed"}, "--seed decides the order of the data too"},
      {{"dataloader_drop_last"}, "every example is used; --max-steps ends a run sooner"},
      {{"group_by_length", "sortish_sampler", "train_sampling_strategy"},
       "nothing is padded, so examples are drawn at random; leave it out",
       {"false", "random"}},
      {{"packing"}, "nothing is padded; --concatenate joins texts into blocks"},
      {{"auto_find_batch_size"}, "--batch-size is kept, and cut into micro-batches that fit"},
      {{"ignore_data_skip"}, "a run always resumes at its place in the data"},
      {{"resume_from_checkpoint"},
       "the same command resumes from the newest checkpoint in --run-dir",
       {"true", "none"}},
      {{"bf16_full_eval", "fp16_full_eval"}, "give --precision to jobs/evaluate.sh"},
      {{"generation_max_length", "generation_config"}, "give --max-new-tokens and --num-beams"},
      {{"use_cpu", "no_cuda"}, "give --device cpu"},
      {{"accelerator_config", "parallelism_config"},
       "the layout is --zero, --shard-within, --pipeline-stages and the like"},
  };
  return table;
}

std::string trainer_reference(const std::vector<std::string>& names) {
  std::vector<std::string> options;
  for (const std::string& name : names) {
    const Spelling spelling = find_option(name);
    if (spelling.option != nullptr) options.push_back(name);
    if (spelling.option == nullptr && spelling.of_trainer == nullptr)
      throw InputError("{} is neither an option nor a known argument of Trainer's", name);
  }
  std::string table = fmt::format(
      "| Arguments | Accepted | Otherwise |\n|---|---|---|\n"
      "| `{}` | as [options](options.md): {} of Trainer's {} | |\n",
      fmt::join(options, "`, `"), options.size(), names.size());
  for (const TrainerArgument& argument : trainer_arguments()) {
    table += fmt::format("| `{}` | {} | {} |\n", fmt::join(argument.names, "`, `"),
                         argument.instead.empty()
                             ? "with a note that they do nothing"
                             : fmt::format("{}", fmt::join(argument.harmless, ", ")),
                         argument.instead);
  }
  return table;
}

const TrainerArgument* find_trainer_argument(std::string_view name) {
  for (const TrainerArgument& argument : trainer_arguments()) {
    if (std::ranges::count(argument.names, name) > 0) return &argument;
  }
  return nullptr;
}

void require_harmless(const TrainerArgument& argument, const std::vector<std::string>& words,
                      const std::string& origin) {
  const std::string value = words.empty() ? "true" : lower_case(words.front());
  if (argument.instead.empty() || std::ranges::count(argument.harmless, value) > 0) return;
  throw InputError("{} is Trainer's, and has no counterpart here: {}", origin, argument.instead);
}

}  // namespace riata
