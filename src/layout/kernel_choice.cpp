#include <fmt/ranges.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "layout/allocation.h"
#include "model/trials.h"
#include "ops/device.h"

namespace riata {
namespace {

bool is_of_use(FastPath path, const Model& model, const Layout& layout) {
  if (path == FastPath::kFp8) return layout.fp8;
  if (path == FastPath::kGrouped) return model.routers > 0 && layout.precision == at::kBFloat16;
  return path == FastPath::kPacks || layout.precision != at::kFloat;
}

// Throws unless the path passes.
void try_path(FastPath path, const Trial& trial, const Layout& layout) {
  const auto run = [&](bool fast) {
    take(path, fast);
    return trial.run(layout.device);
  };
  try {
    const TrialResults plain = run(false);
    const double error = distance(run(true), plain);
    if (error > trial_tolerance(layout.precision)) throw Error("it is off by {:.2g}", error);
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    throw Error("in {}, on {}, {}", trial.name, World::host_name(),
                cause.substr(0, cause.find('\n')));
  }
}

}  // namespace

void choose_fast_paths(const Model& model, const Layout& layout, const LayoutOptions& options,
                       const World& world) {
  for (const FastPath path : kFastPaths) take(path, false);
  if (options.kernels == "plain") return;
  const auto start = Clock::now();
  std::vector<std::string_view> taken;
  for (const FastPath path : kFastPaths) {
    if (!is_of_use(path, model, layout) || world.any(!offers(layout.device, path))) continue;
    try {
      world.together([&] {
        for (const Trial& trial : trials_of(model, layout.precision, layout.fp8)) {
          if (trial.path == path) try_path(path, trial, layout);
        }
      });
      taken.push_back(name_of(path));
    } catch (const Error& error) {
      take(path, false);
      log::warning("all ranks take the slower, plain path in place of {}: {}", name_of(path),
                   error.what());
    }
  }
  reset_peak_memory(layout.device);
  if (taken.empty()) return;
  log::info("fast paths: {}; they matched the plain ones, in {:.1f} s", fmt::join(taken, ", "),
            seconds_since(start));
}

}  // namespace riata
