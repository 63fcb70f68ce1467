#pragma once

#include "checkpoint/local_tier.h"
#include "checkpoint/run_state.h"
#include "comm/setup.h"
#include "data/options.h"
#include "layout/allocation.h"
#include "pretrained/model_choice.h"
#include "tasks/objective.h"

namespace riata {

struct TrainOptions : Options {
  DataOptions data{command()};
  ModelOptions source{command()};
  TaskOptions task{command()};
  CommOptions comm{command()};
  LayoutOptions layout{command()};
  CheckpointOptions checkpoints{command()};
  bool overwrite = flag("overwrite");
  uint64_t seed = integer("seed");
  int64_t batch_size = integer("batch_size");
  int64_t max_steps = integer("max_steps");
  std::optional<int64_t> per_device_train_batch_size =
      if_given<int64_t>("per_device_train_batch_size");
  std::optional<int64_t> gradient_accumulation_steps =
      if_given<int64_t>("gradient_accumulation_steps");
  double epochs = real("epochs");
  double learning_rate = real("learning_rate");
  std::string lr_scheduler = text("lr_scheduler");
  std::string warmup_type = text("warmup_type");
  int64_t warmup_steps = integer("warmup_steps");
  double warmup_ratio = real("warmup_ratio");
  double warmup_min_lr = real("warmup_min_lr");
  double warmup_min_ratio = real("warmup_min_ratio");
  double cos_min_ratio = real("cos_min_ratio");
  std::optional<int64_t> total_num_steps = if_given<int64_t>("total_num_steps");
  double adam_beta1 = real("adam_beta1");
  double adam_beta2 = real("adam_beta2");
  double adam_epsilon = real("adam_epsilon");
  double weight_decay = real("weight_decay");
  double max_grad_norm = real("max_grad_norm");
  double initial_loss_scale = real("initial_loss_scale");
  std::optional<int64_t> eval_steps = if_given<int64_t>("eval_steps");
  std::optional<int64_t> save_steps = if_given<int64_t>("save_steps");
  std::optional<int64_t> logging_steps = if_given<int64_t>("logging_steps");
  std::optional<std::string> eval_strategy = if_given("eval_strategy");
  std::optional<std::string> save_strategy = if_given("save_strategy");
  bool load_best_model_at_end = flag("load_best_model_at_end");
  std::string metric_for_best_model = text("metric_for_best_model");
  std::optional<bool> greater_is_better = if_given<bool>("greater_is_better");
  std::optional<int64_t> early_stopping_patience = if_given<int64_t>("early_stopping_patience");
  double early_stopping_threshold = real("early_stopping_threshold");
  double save_minutes = real("save_minutes");
  double hang_timeout = real("hang_timeout");
  std::optional<double> stop_margin = if_given<double>("stop_margin");
  int64_t traced_steps = flag("timeline") ? integer("timeline_steps") : 0;
  std::optional<fs::path> deepspeed = if_given("deepspeed");
};

// Trains, or resumes from the newest checkpoint in the run folder.
void train(const TrainOptions& options, const World& world);

}  // namespace riata
