// riata-eval: scores a model on the held-out examples.

#include "apps/step.h"
#include "infer/options.h"

int main(int argc, char** argv) {
  return riata::run_step(argc, argv, riata::kEvaluate, riata::evaluate);
}
