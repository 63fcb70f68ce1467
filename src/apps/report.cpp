// riata-report: one page of plots for a run, or for several. It needs no launcher.

#include "apps/runs.h"
#include "apps/step.h"
#include "report/page.h"

int main(int argc, char** argv) {
  using namespace riata;
  const Words words(argv + 1, argv + argc);
  const bool names_runs = !words.empty() && std::ranges::none_of(words, [](const auto& word) {
    return word.starts_with('-');
  }) && (words.size() > 1 || !lower_case(words[0]).ends_with(".toml"));
  if (!names_runs) {
    return run_alone(argc, argv, kReport, [](const Options& options) {
      write_report(options.run_dir(), options.output_folder());
    });
  }
  return run_on_runs(argc, argv, "", "", [](const Words& names, bool /*has_flag*/) {
    const std::vector<fs::path> runs = find_runs(names);
    const bool is_sweep =
        names.size() == 1 && fs::is_directory(names[0]) && !is_run_folder(names[0]);
    if (runs.size() == 1 && !is_sweep) return write_report(runs[0], runs[0] / "model");
    write_comparison(runs, fs::path(is_sweep ? names[0] : "") / "comparison.html");
  });
}
