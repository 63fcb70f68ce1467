#include "options/table.h"

namespace riata {

OptionGroup gather_options() {
  return {"Gathering",
          {
              {.name = "checkpoint",
               .kind = Kind::kPaths,
               .steps = kGather,
               .help = "a Riata, FSDP or DeepSpeed checkpoint, or its folders copied from several "
                       "nodes; by default the run's last"},
              {.name = "output",
               .kind = Kind::kPath,
               .steps = kGather | kEvaluate,
               .help = "the folder to write; by default model/ in the run folder"},
              {.name = "dtype",
               .kind = Kind::kText,
               .steps = kGather,
               .help = "of the written weights; auto is the base model's after a Riata run, and "
                       "otherwise the checkpoint's",
               .fallback = "auto",
               .changes_result = true,
               .choices = {"auto", "fp32", "bf16", "fp16", "float32", "bfloat16", "float16"}},
              {.name = "max_shard_size",
               .kind = Kind::kSize,
               .steps = kGather,
               .help = "the most that one written file holds, unless one tensor is larger",
               .fallback = "5GB",
               .changes_result = true,
               .min = 1},
              {.name = "merge",
               .kind = Kind::kFlag,
               .steps = kGather,
               .help = "write the model with its LoRA adapter merged in, not the adapter",
               .changes_result = true},
              {.name = "rename",
               .kind = Kind::kPath,
               .steps = kGather,
               .help = "a file of rules that give another tool's tensors the model's names, such "
                       "as {n}.* -> model.layers.{n-1}.*"},
              {.name = "state_key",
               .kind = Kind::kText,
               .steps = kGather,
               .help = "the model's key, such as app.ema, in a checkpoint that holds several",
               .changes_result = true},
              {.name = "list",
               .kind = Kind::kFlag,
               .steps = kGather,
               .help = "print the checkpoint's files, hosts and tensors, and write nothing"},
              {.name = "verify",
               .kind = Kind::kFlag,
               .steps = kGather,
               .help = "check that the checkpoint is whole and undamaged, and write nothing"},
          }};
}

}  // namespace riata
