// riata-report: one page of plots for a running or finished run. It needs no launcher.

#include "apps/step.h"
#include "report/page.h"

int main(int argc, char** argv) {
  return riata::run_alone(argc, argv, riata::kReport, [](const riata::Options& options) {
    riata::write_report(options.run_dir(), options.output_folder());
  });
}
