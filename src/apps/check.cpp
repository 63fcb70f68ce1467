#include "check/check.h"

#include "apps/step.h"

int main(int argc, char** argv) { return riata::run_step(argc, argv, riata::kCheck, riata::check); }
