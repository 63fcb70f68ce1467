#pragma once

#include <algorithm>
#include <functional>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "cluster/session.h"
#include "options/help.h"
#include "options/options.h"

namespace riata {

// The main function of a step. It takes the options of every step, since a job has one list.
inline int run_step(int argc, char** argv, Steps step,
                    const std::function<void(const Options&, const World&)>& work) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const Job& job = *std::ranges::find(jobs(), step, &Job::steps);
  if (const auto help = requested_help(arguments, "riata-" + std::string(job.name), job)) {
    std::cout << *help;
    return 0;
  }
  return run_in_world([&](const World& world) {
    std::optional<Options> options;
    world.together([&] { options.emplace(arguments); });
    work(options.value(), world);
  });
}

}  // namespace riata
