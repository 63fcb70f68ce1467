// logits_probe PROMPTS --model M [--adapter A]: for each list of ids in the JSON file PROMPTS, the
// logits at its last position; an encoder-decoder gives those of its decoder's first.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cluster/session.h"
#include "infer/predictor.h"

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  return riata::run_in_world([&](const riata::World& world) {
    const riata::InferOptions options{riata::Options({argv + 2, argv + argc})};
    riata::Predictor predictor(riata::model_to_train(options.source), options, world);
    const auto prompts = riata::read_json(argv[1]).get<std::vector<std::vector<int32_t>>>();
    std::vector<std::vector<float>> logits;
    for (const auto& candidates : predictor.start(prompts, INT32_MAX)) {
      std::vector<float>& row = logits.emplace_back(candidates.size());
      for (const auto& candidate : candidates) row.at(candidate.token) = candidate.logit;
    }
    std::cout << riata::Json(logits) << '\n';
  });
}
