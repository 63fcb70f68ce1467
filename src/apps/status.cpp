// riata-status: how each run stands.

#include "queue/status.h"

#include "apps/runs.h"

int main(int argc, char** argv) {
  using namespace riata;
  constexpr std::string_view kUsage =
      "usage: riata-status [RUN...] [--json]\n\n"
      "Says how each run stands. RUN is a run's folder or name, a folder of runs, or a recipe.\n"
      "With none, it shows the runs in the default folder.\n";
  return run_on_runs(argc, argv, kUsage, "--json", [](const Words& names, bool json) {
    const std::vector<RunStatus> runs = read_statuses(find_runs(names));
    if (runs.empty() && !json) throw InputError("there is no run in the default folder; name one");
    std::cout << (json ? as_json(runs) : as_text(runs));
  });
}
