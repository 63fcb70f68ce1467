// riata-tokenizer: trains a byte-level BPE tokenizer.
#include "apps/step.h"
#include "data/options.h"

int main(int argc, char** argv) {
  return riata::run_step(argc, argv, riata::kTokenizer, riata::train_tokenizer);
}
