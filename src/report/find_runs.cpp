#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/places.h"
#include "options/options.h"
#include "report/comparison.h"

namespace riata {
namespace {

std::vector<fs::path> runs_in(const fs::path& folder, int depth) {
  if (is_run_folder(folder)) return {folder};
  std::vector<fs::path> runs;
  std::error_code unreadable;
  if (depth == 0) return runs;
  for (const fs::path& entry : fs::directory_iterator(folder, unreadable))
    std::ranges::copy(runs_in(entry, depth - 1), std::back_inserter(runs));
  std::ranges::sort(runs);
  return runs;
}

}  // namespace

bool is_run_folder(const fs::path& folder) {
  constexpr std::array kMarks{"jobs.tsv", "run.json", "metrics.jsonl", "checkpoints", "eval.json"};
  std::error_code unreadable;
  return fs::is_directory(folder, unreadable) && std::ranges::any_of(kMarks, [&](const char* mark) {
           return fs::exists(folder / mark, unreadable);
         });
}

std::vector<fs::path> find_runs(const std::vector<std::string>& names) {
  const fs::path usual = scratch_folder().value_or("") / "runs";
  if (names.empty()) return runs_in(is_run_folder(".") ? "." : usual, 2);
  std::vector<fs::path> runs;
  std::set<fs::path> seen;
  for (const std::string& name : names) {
    fs::path folder = fs::exists(name) ? fs::path(name) : usual / name;
    if (fs::is_regular_file(name)) folder = Options({name}).run_dir();
    const std::vector<fs::path> found = runs_in(folder, 2);
    if (found.empty())
      throw InputError("{} holds no run; name a run's folder, a folder of runs or a recipe", name);
    std::ranges::copy_if(found, std::back_inserter(runs),
                         [&](const fs::path& run) { return seen.insert(resolved(run)).second; });
  }
  return runs;
}

}  // namespace riata
