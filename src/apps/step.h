#pragma once

#include <algorithm>
#include <functional>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cluster/session.h"
#include "options/help.h"
#include "options/options.h"

namespace riata {

inline constexpr Steps kStepsOfJobs = kEveryStep & ~(kPlan | kSubmit);

// Returns whether the arguments ask for help, which it then prints.
inline bool print_help(const std::vector<std::string>& arguments, Steps step) {
  const Job& job = *std::ranges::find(jobs(), step, &Job::steps);
  const auto help = requested_help(arguments, "riata-" + std::string(job.name), job);
  if (help) std::cout << *help;
  return help.has_value();
}

// Launchers choke on a very long list, a lone colon and some dashes, so a job script then passes
// the arguments in a file, each ended by a NUL. Only rank 0 is sure to see it.
inline std::vector<std::string> unpack_arguments(std::vector<std::string> arguments,
                                                 const World& world) {
  if (arguments.size() != 2 || arguments[0] != "--arguments-from") return arguments;
  std::string packed;
  world.on_root([&] { packed = read_file(arguments[1]); });
  std::istringstream words(world.broadcast(packed));
  arguments.clear();
  for (std::string word; std::getline(words, word, '\0');) arguments.push_back(word);
  return arguments;
}

// The main function of a step. It takes the options of every step, since a job has one list.
template <typename Typed>
int run_step(int argc, char** argv, Steps step, void (*work)(const Typed&, const World&)) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (print_help(arguments, step)) return 0;
  return run_in_world([&](const World& world) {
    std::optional<Options> options;
    const std::vector<std::string> words = unpack_arguments(arguments, world);
    world.together([&] { options.emplace(words, kStepsOfJobs); });
    work(Typed{options.value()}, world);
  });
}

// The same without MPI, which a login node may not be able to start.
inline int run_alone(int argc, char** argv, Steps step,
                     const std::function<void(const Options&)>& work) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (!print_help(arguments, step)) work(Options(arguments, kStepsOfJobs | step));
    return 0;
  } catch (const std::exception& error) {
    log::write_error(error.what());
    return exit_code(error);
  }
}

}  // namespace riata
