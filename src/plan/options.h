#pragma once

#include "infer/options.h"
#include "train/options.h"

namespace riata {

struct PlanOptions : TrainOptions {
  InferOptions infer{command()};
  std::optional<std::string> site = if_given("site");
  std::optional<std::string> partition = if_given("partition");
  std::optional<int64_t> nodes = if_given<int64_t>("nodes");
  std::optional<int64_t> gpus = if_given<int64_t>("gpus");
  std::optional<int64_t> gpu_memory = if_given<int64_t>("gpu_memory");
  std::optional<int64_t> host_memory = if_given<int64_t>("host_memory");
  std::optional<int64_t> ranks = if_given<int64_t>("ranks");
  std::optional<double> gpu_tflops = if_given<double>("gpu_tflops");
  std::optional<double> price = if_given<double>("price");
  bool outputs = flag("outputs");
  bool json = flag("json");
};

// Asks of every output in the run folder what its step will ask, before any step has changed one.
// Of preprocess, train, gather and evaluate, those that may have work. Throws the InputError with
// which one would refuse. Needs no MPI, and changes nothing.
std::vector<std::string_view> parts_with_work(const PlanOptions& options);

}  // namespace riata
