#include "submit/work.h"

#include <cmath>
#include <iostream>
#include <set>

#include "base/numbers.h"
#include "base/places.h"
#include "data/splits.h"
#include "plan/forecast.h"

namespace riata {
namespace {

// Each job lists all those before it, and Slurm's queue is shared.
constexpr int64_t kMostLinks = 100;

void fetch(const Options& options, const char* key, bool with_weights) {
  static std::set<Words> done;
  if (!options.given(key)) return;
  const std::string name = options.all_settings().at(key);
  if (fs::exists(name) || name.ends_with(".jinja")) return;
  Words words{fs::canonical("/proc/self/exe").replace_filename("riata-fetch"), name};
  if (!with_weights) words.emplace_back("--tokenizer-only");
  if (done.insert(words).second && Command{words}.run().code != 0)
    throw InputError("{} {} isn't here, so nothing was submitted", flag_name(key), name);
}

// Of one run on a share of each node. Nothing if the GPUs are unknown.
std::optional<Forecast> plan(Options options, const Site& site, const Request& request,
                             int64_t shares) {
  const Partition& node = request.partition;
  if (node.gpus == 0 || !(node.gpu_memory || options.given("gpu_memory"))) return std::nullopt;
  options.unset("site");
  if (site.partitions.contains(node.name)) {
    options.set("site", site.file.string());
    options.set("partition", node.name);
  }
  options.set("nodes", request.nodes);
  options.set("gpus", node.gpus / shares);
  if (node.memory && shares > 1)
    options.set("host_memory", static_cast<int64_t>(*node.memory) / shares);
  return make_forecast(PlanOptions{{options}});
}

// One for each shape among the runs.
std::vector<Forecast> plan_all(const Arguments& arguments, const Site& site,
                               const std::vector<Work>& all, const Request& request,
                               int64_t shares) {
  std::vector<Forecast> plans;
  std::set<std::string> shapes;
  for (const Work& work : all) {
    if (!shapes.insert(work.run.shape).second) continue;
    if (auto made = plan(arguments.options(work.run.flags), site, request, shares))
      plans.push_back(*std::move(made));
  }
  return plans;
}

// The most runs that fit on a node side by side, and still end within one job.
int64_t runs_that_fit(const Arguments& arguments, const SubmitOptions& options, const Site& site,
                      const std::vector<Work>& all, const Request& request) {
  // A batch size for each device would make the result depend on the share.
  const Options first = arguments.options(all.front().run.flags);
  if (request.nodes > 1 || options.sweep.empty() || first.given("per_device_train_batch_size") ||
      first.given("gradient_accumulation_steps"))
    return 1;
  const auto fits = [](const Forecast& each) {
    return each.refusal.empty() && each.cost_as_given && each.cost_as_given->jobs == 1;
  };
  for (int64_t shares = std::min<int64_t>(request.partition.gpus, std::ssize(all)); shares > 1;
       --shares) {
    try {
      const std::vector<Forecast> plans = plan_all(arguments, site, all, request, shares);
      if (!plans.empty() && std::ranges::all_of(plans, fits)) return shares;
    } catch (const InputError&) {
      continue;  // The layout that was asked for needs more ranks.
    }
  }
  return 1;
}

}  // namespace

Work work_of(const Arguments& arguments, const Run& run) {
  const Options given = arguments.options(run.flags);
  const DataOptions data{given};
  if (given.given("checkpoint"))
    throw InputError("--checkpoint would export other weights than these jobs train; leave it out");
  if (!data.train_file.empty()) {
    find_inputs(data);
  } else if (!fs::exists(run.dataset)) {
    throw InputError("{} doesn't exist; give --train-file to make it, or a preprocessed --dataset",
                     run.dataset.string());
  }
  for (const char* key : {"model", "tokenizer", "adapter", "chat_template"})
    fetch(given, key, /*with_weights=*/false);
  // An adapter that has only now come names its base.
  return {run, parts_with_work(PlanOptions{{arguments.options(run.flags)}})};
}

void fetch_weights(const Arguments& arguments, const Run& run) {
  const Options options = arguments.options(run.flags);
  if (options.all_settings().at("from_scratch") != "true") fetch(options, "model", true);
}

Sizing size_jobs(const Arguments& arguments, const SubmitOptions& options, const Site& site,
                 const std::vector<Work>& all, Request& request) {
  const int gpus = request.partition.gpus;
  if (options.runs_per_node > 1 &&
      (request.nodes > 1 || (gpus > 0 && options.runs_per_node > gpus)))
    throw InputError("--runs-per-node is for runs on one node, each with a GPU or more; lower it");
  Sizing sizing;
  if (!options.sweep.empty()) {
    sizing.runs_a_job = options.runs_per_node
                            ? *options.runs_per_node
                            : runs_that_fit(arguments, options, site, all, request);
  }
  const std::vector<Forecast> plans = plan_all(arguments, site, all, request, sizing.runs_a_job);
  if (plans.empty() && gpus > 0)
    std::cerr << "riata: without --gpu-memory, nothing shows that the run fits\n";

  std::optional<int64_t> minutes;
  int64_t needed = 0;
  for (const Forecast& each : plans) {
    if (&each == plans.data() || !each.refusal.empty()) {
      // Its last line is the command for a single job.
      const std::string text = as_text(each, each.refusal.empty() ? "-" : "");
      std::cout << text.substr(0, text.rfind("\n-\n")) << std::flush;
    }
    if (!each.refusal.empty()) throw InputError("{}", each.refusal);
    request.host_memory = std::max<double>(request.host_memory, each.as_given.memory.host);
    if (const auto& cost = each.cost_as_given) {
      minutes = std::max(minutes.value_or(0), cost->time_limit_minutes);
      needed = std::max(needed, cost->jobs * cost->time_limit_minutes);
    }
  }
  if (!minutes) minutes = request.partition.most_minutes();
  if (options.time) minutes = to_minutes(*options.time);
  if (!minutes) {
    throw InputError(
        "nothing tells how long the run will take; give each job's limit, as in -t 12:00:00");
  }
  request.minutes = *minutes;
  request.check("-t, and --chain for more jobs");
  sizing.links = options.chain.value_or(std::max<int64_t>(divide_up(needed, *minutes), 1));
  if (sizing.links > kMostLinks) {
    throw InputError(
        "that takes {} jobs of {}; use more nodes, or a --chain of at most {}, and "
        "later the same command again",
        sizing.links, as_time_limit(*minutes), kMostLinks);
  }
  if (needed > sizing.links * *minutes) {
    std::cerr << fmt::format(
        "riata: warning: the plan allows for {}, and the chain has {}; if it "
        "stops early, the same command resumes\n",
        as_time_limit(needed), as_time_limit(sizing.links * *minutes));
  }
  return sizing;
}

}  // namespace riata
