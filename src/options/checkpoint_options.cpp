#include "options/table.h"

namespace riata {

OptionGroup checkpoint_options() {
  return {
      "Checkpoints",
      {
          {.name = "save_steps",
           .kind = Kind::kInteger,
           .steps = kTrain,
           .help = "steps between checkpoints",
           .min = 1},
          {.name = "save_minutes",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "minutes between checkpoints; 0 turns the timer off",
           .fallback = "30",
           .min = 0},
          {.name = "keep",
           .kind = Kind::kInteger,
           .steps = kTrain,
           .help = "how many checkpoints to keep",
           .fallback = "2",
           .min = 1,
           .max = 1e6,
           .aliases = {{"save_total_limit"}}},
          {.name = "keep_best",
           .kind = Kind::kFlag,
           .steps = kTrain,
           .help = "also keep the checkpoint with the lowest held-out loss"},
          {.name = "local_dir",
           .kind = Kind::kPath,
           .steps = kTrain | kGather | kCheck,
           .help = "a folder on each node's own disk; checkpoints go there first, with a copy on "
                   "the next node, and drain to the run folder"},
          {.name = "save_buffer",
           .kind = Kind::kSize,
           .steps = kTrain,
           .help = "the most host memory that a rank may take for its copy of the state; by "
                   "default what is spare. With too little, training pauses for each save",
           .min = 0},
          {.name = "stop_margin",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "seconds to spare before Slurm's time limit, beyond those for a step and a "
                   "save; by default 120, or a fifth of a short job",
           .min = 0},
          {.name = "hang_timeout",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "seconds without progress after which the job ends; 0 waits for ever",
           .fallback = "1800",
           .min = 0,
           .aliases = {{"ddp_timeout"}}},
          {.name = "max_restarts",
           .kind = Kind::kInteger,
           .steps = kTrain,
           .help = "how often a job script resumes after losing a node, under sbatch --no-kill",
           .fallback = "3",
           .min = 0,
           .max = 1000},
      }};
}

}  // namespace riata
