#pragma once

#include "comm/setup.h"
#include "data/options.h"
#include "layout/allocation.h"
#include "pretrained/model_choice.h"
#include "tasks/objective.h"

namespace riata {

struct InferOptions : Options {
  DataOptions data{command()};
  ModelOptions source{command()};
  TaskOptions task{command()};
  CommOptions comm{command()};
  LayoutOptions layout{command()};
  bool overwrite = flag("overwrite");
  bool loss_only = flag("loss_only");
  int64_t eval_batch_size = integer("eval_batch_size");
  std::optional<std::string> prompt = if_given("prompt");
  std::optional<std::string> system_prompt = if_given("system_prompt");
  bool chat = flag("chat") || system_prompt;
  uint64_t seed = integer("seed");
  std::optional<int64_t> num_beams = if_given<int64_t>("num_beams");
  std::optional<int64_t> max_new_tokens = if_given<int64_t>("max_new_tokens");
  std::optional<int64_t> min_new_tokens = if_given<int64_t>("min_new_tokens");
  std::optional<int64_t> no_repeat_ngram_size = if_given<int64_t>("no_repeat_ngram_size");
  std::optional<int64_t> top_k = if_given<int64_t>("top_k");
  std::optional<double> length_penalty = if_given<double>("length_penalty");
  std::optional<double> repetition_penalty = if_given<double>("repetition_penalty");
  std::optional<double> temperature = if_given<double>("temperature");
  std::optional<double> top_p = if_given<double>("top_p");
  std::optional<bool> do_sample = if_given<bool>("do_sample");
};

// riata-eval: scores a model on the held-out examples, or resumes doing so.
void evaluate(const InferOptions& options, const World& world);

}  // namespace riata
