// riata-plan: says whether a run fits. It starts no MPI, so it runs on a login node.

#include <algorithm>
#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "options/help.h"
#include "plan/print.h"

namespace riata {
namespace {

void run(const std::vector<std::string>& arguments) {
  const Job& job = *std::ranges::find(jobs(), "plan", &Job::name);
  if (const auto help = requested_help(arguments, "riata-plan", job)) {
    std::cout << *help;
    return;
  }
  const Options options(arguments, job.steps);
  const Forecast forecast = make_forecast(options);
  const std::string command = submit_command(forecast, arguments);
  std::cout << (options.flag("json") ? as_json(forecast, command) : as_text(forecast, command))
            << std::flush;
  if (!forecast.refusal.empty()) throw InputError("{}", forecast.refusal);
}

}  // namespace
}  // namespace riata

int main(int argc, char** argv) {
  try {
    riata::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    riata::log::write_error(error.what());
    return riata::exit_code(error);
  }
}
