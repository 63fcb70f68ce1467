// riata-preprocess: text to tokens, in one HDF5 file.
#include "data/preprocess.h"

#include "apps/step.h"

int main(int argc, char** argv) {
  return riata::run_step(argc, argv, riata::kPreprocess, riata::preprocess);
}
