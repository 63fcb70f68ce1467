// riata-options: lets the job scripts check their arguments, and read them, before any long step.

#include "options/options.h"

#include <algorithm>
#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "base/places.h"
#include "options/help.h"
#include "options/trainer_arguments.h"

namespace riata {
namespace {

// Prints key=value, each ended by a NUL, for every option that has a value. hub_cache,
// model_folder and the like follow; the folders are empty if they can't be found.
void print_settings(const Options& options) {
  Settings settings = options.all_settings();
  settings["hub_cache"] = hub_cache().string();
  for (const std::string name : {"model", "tokenizer", "adapter", "chat_template"}) {
    if (!options.given(name)) continue;
    settings[name + "_folder"] = try_find_model(settings[name]).value_or("").string();
  }
  for (const auto& [name, value] : settings) std::cout << name << '=' << value << '\0';
}

void run(std::vector<std::string> arguments) {
  if (arguments == std::vector<std::string>{"--reference"}) {
    std::cout << options_reference();
    return;
  }
  if (!arguments.empty() && arguments[0] == "--trainer-reference") {
    std::cout << trainer_reference({arguments.begin() + 1, arguments.end()});
    return;
  }
  const bool names_job = arguments.size() >= 2 && arguments[0] == "--job";
  const auto job = std::ranges::find(jobs(), names_job ? arguments[1] : "", &Job::name);
  if (job == jobs().end()) {
    throw InputError("usage: riata-options --job JOB [ARGUMENT...], or riata-options --reference");
  }
  arguments.erase(arguments.begin(), arguments.begin() + 2);
  if (const auto help = requested_help(arguments, fmt::format("jobs/{}.sh", job->name), *job)) {
    std::cout << *help;
    return;
  }
  const Options options(arguments, job->steps);
  if (job->steps == kFinetune && options.given("checkpoint")) {
    throw InputError(
        "--checkpoint would export other weights than this job trains. To start from a checkpoint, "
        "gather it and give that folder as --model");
  }
  if (options.given("sweep"))
    throw InputError("a recipe is one run; take sweep out of it, and give riata-submit --sweep");
  for (const std::string& note : options.notes()) log::warning("{}", note);
  print_settings(options);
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
