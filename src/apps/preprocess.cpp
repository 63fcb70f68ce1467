// riata-preprocess: text to tokens, in one HDF5 file.
#include "apps/step.h"
#include "data/options.h"

int main(int argc, char** argv) {
  return riata::run_step(argc, argv, riata::kPreprocess, riata::preprocess);
}
