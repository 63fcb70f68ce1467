// riata-gather: turns a checkpoint's shards into one Hugging Face folder.

#include "apps/step.h"
#include "store/gather/options.h"

int main(int argc, char** argv) {
  return riata::run_step(argc, argv, riata::kGather, riata::gather);
}
