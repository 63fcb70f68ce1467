#include "options/deepspeed.h"

namespace riata {

OptionGroup deepspeed_options() {
  return {
      "DeepSpeed's config and schedules",
      {
          {.name = "deepspeed",
           .kind = Kind::kPath,
           .steps = kTrain,
           .help = "a DeepSpeed JSON config to take options from; a flag or recipe key that "
                   "disagrees with it is refused",
           .aliases = {{"deepspeed_config"}}},
          {.name = "warmup_type",
           .kind = Kind::kText,
           .steps = kTrain,
           .help = "the curve of the warm-up in DeepSpeed's schedules",
           .fallback = "log",
           .changes_result = true,
           .choices = {"log", "linear"}},
          {.name = "warmup_min_lr",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "the rate that warmuplr and warmupdecaylr start from, and the latter ends at",
           .fallback = "0",
           .changes_result = true,
           .min = 0},
          {.name = "warmup_min_ratio",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "the share of the peak rate that warmupcosinelr starts from",
           .fallback = "0",
           .changes_result = true,
           .min = 0,
           .max = 1},
          {.name = "cos_min_ratio",
           .kind = Kind::kReal,
           .steps = kTrain,
           .help = "the share of the peak rate that warmupcosinelr ends at",
           .fallback = "1e-4",
           .changes_result = true,
           .min = 0,
           .max = 1},
          {.name = "total_num_steps",
           .kind = Kind::kInteger,
           .steps = kTrain,
           .help = "where the fall of warmupdecaylr or warmupcosinelr ends; by default at the "
                   "run's last step",
           .changes_result = true,
           .min = 1},
      }};
}

}  // namespace riata
