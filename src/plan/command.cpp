#include <cmath>
#include <sstream>

#include "base/process.h"
#include "plan/forecast.h"

namespace riata {
namespace {

void add_words(const std::string& text, Words& words) {
  std::istringstream stream(text);
  for (std::string word; stream >> word;) words.push_back(word);
}

// All but the flags that only the plan reads, with their values.
void add_job_arguments(const Words& arguments, Words& words) {
  const auto is_flag = [](const std::string& word) { return word.starts_with("--"); };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const size_t equals = word.find('=');
    const Option* option =
        is_flag(word) ? find_option(word.substr(0, equals).substr(2)).option : nullptr;
    if (option == nullptr || (option->steps & ~(kPlan | kSubmit)) != 0) {
      words.push_back(word);
    } else if (equals == std::string::npos && i + 1 < arguments.size() &&
               !is_flag(arguments[i + 1])) {
      ++i;
    }
  }
}

fs::path plain_script() { return jobs_folder() / "finetune.sh"; }

fs::path job_script(const Machines& machines) {
  return machines.site ? machines.site->job_script(machines.node) : plain_script();
}

Words sbatch_words(const Forecast& forecast) {
  const Machines& machines = forecast.machines;
  const Partition& node = machines.node;
  Words words{"sbatch"};
  add_words(node.select, words);
  if (node.select.empty() && !node.name.empty()) words.insert(words.end(), {"-p", node.name});
  words.insert(words.end(), {"-N", std::to_string(machines.nodes)});
  // A site's template asks for the GPUs in its own way, and others hand out whole nodes.
  const bool has_template = job_script(machines) != plain_script();
  if (!machines.site || machines.site->partitions.empty() ||
      (!has_template && machines.site->request_gpus && node.gpus > 0)) {
    words.push_back(fmt::format("--{}-per-node={}", node.gpus > 0 ? "gpus" : "ntasks",
                                machines.allocation.ranks_per_node));
  }
  const int64_t minutes = forecast.cost ? forecast.cost->time_limit_minutes
                                        : std::llround(60 * node.max_hours.value_or(0));
  if (minutes > 0) add_words(fmt::format("-t {}:{:02}:00", minutes / 60, minutes % 60), words);
  return words;
}

}  // namespace

std::string submit_command(const Forecast& forecast, const Words& arguments) {
  if (!forecast.fastest && !forecast.refusal.empty()) return "";
  const Machines& machines = forecast.machines;
  Words words = machines.are_here ? Words() : sbatch_words(forecast);
  if (machines.site && job_script(machines) == plain_script())
    words.insert(words.begin(),
                 {"env", "RIATA_SITE=" + fs::absolute(machines.site->file).string()});
  words.push_back(job_script(machines));
  add_job_arguments(arguments, words);
  add_words(forecast.extra_flags, words);
  return quoted_for_shell(words);
}

}  // namespace riata
