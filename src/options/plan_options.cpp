#include "options/table.h"

namespace riata {

OptionGroup plan_options() {
  return {
      "Planning",
      {
          {.name = "site",
           .kind = Kind::kModel,
           .steps = kPlan,
           .help = "the cluster to plan for: a name in jobs/sites, or the path of such a file; "
                   "without this or --gpus, the plan is for where it runs"},
          {.name = "partition",
           .kind = Kind::kText,
           .steps = kPlan,
           .help = "the site's partition; by default its usual one with GPUs"},
          {.name = "nodes",
           .kind = Kind::kInteger,
           .steps = kPlan,
           .help = "the nodes to plan for; by default one, or those of the present job",
           .min = 1,
           .max = 4096},
          {.name = "gpus",
           .kind = Kind::kInteger,
           .steps = kPlan,
           .help = "the GPUs on each node",
           .min = 1,
           .max = 1024},
          {.name = "gpu_memory",
           .kind = Kind::kSize,
           .steps = kPlan,
           .help = "the memory of each GPU",
           .min = 1 << 20},
          {.name = "gpu_tflops",
           .kind = Kind::kReal,
           .steps = kPlan,
           .help = "a GPU's peak in 16 bits, without sparsity; by default the site's, that of the "
                   "GPU at hand, or an A100's",
           .min = 0.001,
           .max = 1e6},
          {.name = "host_memory",
           .kind = Kind::kSize,
           .steps = kPlan,
           .help = "the memory of each node",
           .min = 1 << 20},
          {.name = "ranks",
           .kind = Kind::kInteger,
           .steps = kPlan,
           .help = "the ranks in all, when planning for CPUs; by default as many as a job "
                   "script starts",
           .min = 1,
           .max = 1e5},
          {.name = "price",
           .kind = Kind::kReal,
           .steps = kPlan,
           .help = "what a node costs for an hour, in any currency",
           .min = 0},
          {.name = "outputs",
           .kind = Kind::kFlag,
           .steps = kPlan,
           .help = "in place of the plan, print the parts of the job that have work left in the "
                   "run folder, or refuse as one of them would"},
          {.name = "json", .kind = Kind::kFlag, .steps = kPlan, .help = "print the plan as JSON"},
      }};
}

}  // namespace riata
