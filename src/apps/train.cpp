#include "apps/step.h"
#include "train/options.h"

int main(int argc, char** argv) { return riata::run_step(argc, argv, riata::kTrain, riata::train); }
