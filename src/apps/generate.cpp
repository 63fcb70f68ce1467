// riata-generate: answers a prompt.

#include "infer/generate.h"

#include "apps/step.h"

int main(int argc, char** argv) {
  return riata::run_step(argc, argv, riata::kGenerate, riata::generate);
}
