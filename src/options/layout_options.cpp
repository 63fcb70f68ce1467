#include "options/table.h"

namespace riata {

OptionGroup layout_options() {
  return {
      "Layout",
      {
          {.name = "zero",
           .kind = Kind::kText,
           .steps = kTrain,
           .help = "the ZeRO stage: 1 shards the optimiser, 2 the gradients too, 3 the weights too",
           .fallback = "auto",
           .choices = {"auto", "0", "1", "2", "3"}},
          {.name = "precision",
           .kind = Kind::kText,
           .steps = kTrain | kEvaluate | kGenerate,
           .help = "the type to compute in; auto is fp32 on a CPU, and on a GPU bf16, or fp16 "
                   "where there is none; fp8 is bf16 with the blocks' matmuls in 8 bits while "
                   "training",
           .fallback = "auto",
           .choices = {"auto", "fp32", "bf16", "fp16", "fp8"},
           .aliases = {{"bf16", "bf16"}, {"fp16", "fp16"}}},
          {.name = "tf32",
           .kind = Kind::kFlag,
           .steps = kTrain | kEvaluate | kGenerate,
           .help = "on Ampere or later, let fp32 matmuls round their factors to TF32, which is "
                   "several times faster"},
          {.name = "kernels",
           .kind = Kind::kText,
           .steps = kTrain | kEvaluate | kGenerate | kCheck,
           .help = "auto takes a GPU's fast paths if they match the plain ones at the start; plain "
                   "never does",
           .fallback = "auto",
           .choices = {"auto", "plain"}},
          {.name = "initial_loss_scale",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "where fp16's dynamic loss scale starts",
           .fallback = "65536",
           .min = 1,
           .max = 1e30},
          {.name = "micro_batch_tokens",
           .kind = Kind::kInteger,
           .steps = kTrain | kEvaluate,
           .help = "the most tokens that a rank takes at once; by default the fastest that fits",
           .min = 1,
           .max = 1e7},
          {.name = "recompute",
           .kind = Kind::kAmount,
           .steps = kTrain,
           .help = "how many blocks run their forward pass again in the backward pass, instead of "
                   "keeping their activations",
           .fallback = "auto",
           .min = 0,
           .max = 1e6,
           .choices = {"auto", "none", "all"},
           .aliases = {{"gradient_checkpointing", "all"}}},
          {.name = "offload",
           .kind = Kind::kText,
           .steps = kTrain | kEvaluate | kGenerate,
           .help = "what stays in host memory: the optimiser's state and update, or all, which "
                   "adds the weights",
           .fallback = "none",
           .choices = {"none", "optimizer", "all"}},
          {.name = "shard_within",
           .kind = Kind::kAmount,
           .steps = kTrain,
           .help = "the ranks that share one copy of the state: all, those of a node, or a number; "
                   "only gradient shards pass between copies",
           .fallback = "all",
           .min = 1,
           .max = 1e6,
           .choices = {"all", "node"}},
          {.name = "prefetch",
           .kind = Kind::kInteger,
           .steps = kTrain,
           .help = "how many units ahead sharded or offloaded weights are fetched; by default 1, "
                   "and on a GPU up to 3 where memory is spare",
           .min = 1,
           .max = 64},
          {.name = "memory_limit",
           .kind = Kind::kSize,
           .steps = kTrain,
           .help =
               "the memory that a rank may use on its device; by default what the GPU has free, "
               "or on CPUs a rank's share of the job's memory",
           .min = 1 << 20},
          {.name = "device",
           .kind = Kind::kText,
           .steps = kTrain | kEvaluate | kGenerate | kCheck,
           .help = "where to compute",
           .fallback = "auto",
           .choices = {"auto", "cpu", "cuda"}},
          {.name = "collectives",
           .kind = Kind::kText,
           .steps = kTrain | kCheck,
           .help = "what carries tensors between ranks; auto is NCCL where each rank has its own "
                   "GPU, and else the MPI ring; delayed is for tests",
           .fallback = "auto",
           .choices = {"auto", "ring", "nccl", "delayed"}},
          {.name = "gradient_compression",
           .kind = Kind::kText,
           .steps = kTrain,
           .help = "the type that gradients travel in",
           .fallback = "none",
           .changes_result = true,
           .choices = {"none", "fp16", "bf16"}},
      }};
}

}  // namespace riata
