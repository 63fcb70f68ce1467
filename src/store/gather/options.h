#pragma once

#include "cluster/world.h"
#include "options/options.h"

namespace riata {

struct GatherOptions : Options {
  bool overwrite = flag("overwrite");
  std::optional<std::string> model = if_given("model");
  std::optional<std::string> tokenizer = if_given("tokenizer");
  std::vector<std::string> checkpoint = list("checkpoint");
  std::optional<fs::path> local_dir = if_given("local_dir");
  std::optional<std::string> state_key = if_given("state_key");
  std::optional<fs::path> rename = if_given("rename");
  std::string dtype = text("dtype");
  int64_t max_shard_size = integer("max_shard_size");
  bool merge = flag("merge");
  std::optional<double> lora_alpha = if_given<double>("lora_alpha");
  bool lists = flag("list");
  bool verify = flag("verify");
};

// riata-gather: finds the checkpoint, lists its pieces, chooses the output, and streams it.
void gather(const GatherOptions& options, const World& world);

}  // namespace riata
