// riata-cancel: stops runs, each with a checkpoint.

#include "apps/runs.h"
#include "queue/status.h"

int main(int argc, char** argv) {
  using namespace riata;
  constexpr std::string_view kUsage =
      "usage: riata-cancel RUN...\n\n"
      "Removes a run's waiting jobs, and has the running one save and stop. The command that "
      "began\n"
      "it resumes it. RUN is a run's folder or name, a sweep's folder, or a recipe.\n";
  return run_on_runs(argc, argv, kUsage, "", [](const Words& names, bool /*has_flag*/) {
    if (names.empty()) throw InputError("name the run to cancel; riata-status lists them");
    cancel_runs(find_runs(names));
  });
}
