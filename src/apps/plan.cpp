// riata-plan: says whether a run fits, before it is submitted.

#include "apps/step.h"
#include "plan/forecast.h"
#include "plan/options.h"

int main(int argc, char** argv) {
  using namespace riata;
  return run_alone(argc, argv, kPlan | kFinetune, [&](const Options& given) {
    const PlanOptions options{{given}};
    if (options.outputs) {
      for (const std::string_view part : parts_with_work(options)) std::cout << part << '\n';
      return;
    }
    const Forecast forecast = make_forecast(options);
    const std::string command = submit_command(forecast, {argv + 1, argv + argc});
    std::cout << (options.json ? as_json : as_text)(forecast, command) << std::flush;
    if (!forecast.refusal.empty()) throw InputError("{}", forecast.refusal);
  });
}
