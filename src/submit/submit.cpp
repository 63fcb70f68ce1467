#include "submit/submit.h"

#include <fmt/ranges.h>

#include <cmath>
#include <iostream>
#include <span>

#include "base/error.h"
#include "queue/job_log.h"
#include "queue/scheduler.h"
#include "report/comparison.h"
#include "submit/sbatch.h"
#include "submit/work.h"

namespace riata {
namespace {

constexpr int64_t kMinutesToCheck = 10;

using Chain = std::span<const Work>;  // the runs that share its jobs

template <typename... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  std::cout << fmt::format(format, std::forward<Args>(args)...) << '\n' << std::flush;
}

// "afterok:1:2", or nothing.
std::string after(std::string_view how, const Words& ids) {
  return ids.empty() ? "" : fmt::format("{}:{}", how, fmt::join(ids, ":"));
}

class Submitter {
 public:
  explicit Submitter(const Arguments& arguments)
      : arguments_(arguments),
        options_{arguments.options()},
        site_(site_name(options_)),
        training_(request_for_training(site_, options_)),
        jobs_(site_, options_) {
    if (options_.dry_run) return;
    if (Command{{"sh", "-c", "command -v sbatch"}}.run().code != 0) {
      throw InputError(
          "sbatch was not found; run this on a login node, or use jobs/finetune.sh without Slurm");
    }
    queue_ = require_queue();
  }

  void run() {
    options_.check ? check() : finetune();
    jobs_.keep();
  }

 private:
  [[nodiscard]] bool is_sweep() const { return !options_.sweep.empty(); }
  // Separate jobs for a small run's gathering and scores would cost more than they save.
  [[nodiscard]] bool tunes_in_one_job() const { return is_sweep() && training_.nodes == 1; }

  [[nodiscard]] int64_t queued_in(const Partition& partition, bool only_running = false) const {
    return std::ranges::count_if(queue_, [&](const auto& job) {
      return job.second.partition == partition.name && !(only_running && job.second.waits());
    });
  }

  // How many times `jobs` more jobs fit under the partition's limit, if at least once.
  [[nodiscard]] int64_t room_for(const Partition& partition, int64_t jobs) const {
    if (!partition.max_submitted_jobs || jobs == 0) return INT32_MAX;
    const auto limit = static_cast<int64_t>(*partition.max_submitted_jobs);
    if (queued_in(partition) + jobs <= limit) return (limit - queued_in(partition)) / jobs;
    throw InputError(
        "{} takes {} jobs from you at a time; you have {} there, and this would add "
        "{}. Use a shorter --chain or another partition, or wait",
        partition.name, limit, queued_in(partition), jobs);
  }

  [[nodiscard]] Words script(const char* name, const Words& own) const {
    Words words{jobs_folder() / name, "--site", site_name(options_)};
    for (const Words* more : {&own, &arguments_.for_job})
      words.insert(words.end(), more->begin(), more->end());
    return words;
  }

  void check() {
    training_.minutes = options_.time ? to_minutes(*options_.time) : kMinutesToCheck;
    training_.check("-t");
    static_cast<void>(room_for(training_.partition, 1));
    jobs_.add("check", training_, script("check.sh", {}), {});
  }

  // Leaves the jobs of the other runs in `earlier_`.
  std::vector<Work> work_left(const std::vector<Run>& runs) {
    std::vector<Work> all;
    for (const Run& run : runs) {
      const size_t before = earlier_.size();
      for (const auto& [id, facts] : JobLog(run.folder).jobs) {
        if (queue_.contains(id) && facts.part != "preprocess") earlier_.push_back(id);
      }
      if (earlier_.size() == before) {
        if (Work work = work_of(arguments_, run); !work.parts.empty()) all.push_back(work);
      } else if (is_sweep()) {
        say("{} is in the queue already.", run.folder.string());
      } else {
        throw InputError("jobs for {} are in the queue already; wait, or run: riata-cancel {}",
                         run.folder.string(), quoted_for_shell({run.folder}));
      }
    }
    return all;
  }

  // `runs` are all that it serves, and `chain` those whose flags it gets.
  std::string add_job(const std::string& part, const Request& request, Words conditions,
                      Chain chain, const fs::path& named_after, std::vector<const Run*> runs = {}) {
    const bool is_packed = part == "tune" && sizing_.runs_a_job > 1;
    Words own{"--link", part};
    if (is_sweep()) own.insert(own.end(), {"--compare", options_.run_dir()});
    if (is_packed) own.insert(own.end(), {"--shares", std::to_string(sizing_.runs_a_job)});
    Words words = script("finetune.sh", own);
    for (const Work& work : chain) {
      if (is_packed) words.emplace_back("--packed-run");
      words.insert(words.end(), work.run.flags.begin(), work.run.flags.end());
      if (std::ranges::count(runs, &work.run) == 0) runs.push_back(&work.run);
    }
    std::erase(conditions, "");
    if (!conditions.empty()) {
      words.insert(words.begin(), {fmt::format("--dependency={}", fmt::join(conditions, ",")),
                                   "--kill-on-invalid-dep=yes"});
    }
    words.insert(words.begin(), "--job-name=" + job_name(named_after));
    return jobs_.add(part, request, words, runs);
  }

  // One job for each dataset. Returns their ids.
  std::map<fs::path, std::string> add_preprocessing(std::span<const Work> all) {
    std::map<fs::path, std::string> ids;
    for (const Work& work : all) {
      if (!work.has("preprocess") || ids.contains(work.run.dataset)) continue;
      std::vector<const Run*> served;
      for (const Work& other : all) {
        if (other.run.dataset == work.run.dataset) served.push_back(&other.run);
      }
      ids[work.run.dataset] = add_job("preprocess", request_for_text(site_, options_), {},
                                      {&work, 1}, options_.run_dir(), served);
    }
    return ids;
  }

  // A training job that stops early fails, with code 75, and that starts the next. One that Slurm
  // cancels counts as failed too, so each waits for all before it, and for what the first waits
  // for. Adds the ids to `lane`, whose chains run one after another.
  void add_chain(Chain chain, const std::map<fs::path, std::string>& datasets, Words& lane) {
    const Work& first = chain.front();
    Words ready{after("afterany", lane)};
    for (const auto& [dataset, id] : datasets) {
      if (std::ranges::count(chain, dataset, [](const Work& work) { return work.run.dataset; }) > 0)
        ready.push_back(after("afterok", {id}));
    }
    const auto add = [&](const std::string& part, const Request& request, const Words& conditions) {
      return lane.emplace_back(add_job(part, request, conditions, chain, first.run.folder));
    };
    Words links, finished;
    while ((tunes_in_one_job() || first.has("train")) && std::ssize(links) < sizing_.links) {
      Words conditions = ready;
      conditions.push_back(after("afternotok", links));
      links.push_back(add(tunes_in_one_job() ? "tune" : "train", training_, conditions));
      finished.push_back(after("afterok", {links.back()}));
    }
    if (tunes_in_one_job()) return;
    if (!finished.empty()) ready = {fmt::to_string(fmt::join(finished, "?"))};
    if (first.has("gather"))
      ready = {after("afterok", {add("gather", request_for_gathering(site_, options_), ready)})};
    if (first.has("evaluate")) add("evaluate", training_, ready);
  }

  // The first runs, as far as the site takes their jobs.
  [[nodiscard]] std::span<const Work> within_limits(std::span<const Work> all) const {
    const auto any_has = [&](std::string_view part) -> int64_t {
      return std::ranges::any_of(all, [&](const Work& work) { return work.has(part); }) ? 1 : 0;
    };
    int64_t chains =
        room_for(training_.partition, tunes_in_one_job()
                                          ? sizing_.links
                                          : any_has("train") * sizing_.links + any_has("evaluate"));
    if (!tunes_in_one_job()) {
      chains = std::min(
          chains, room_for(request_for_gathering(site_, options_).partition, any_has("gather")));
    }
    return all.first(std::min<size_t>(all.size(), chains * sizing_.runs_a_job));
  }

  void finetune() {
    const std::vector<Run> runs = runs_of(arguments_, options_);
    const std::string folder = resolved(options_.run_dir());
    const Request text = request_for_text(site_, options_);
    const std::vector<Work> all = work_left(runs);
    if (all.empty()) {
      if (!earlier_.empty()) return say("Nothing else is left to submit.");
      if (is_sweep() && !options_.dry_run)
        write_comparison(find_runs({folder}), fs::path(folder) / "comparison.html");
      return say("The {} in {} has finished and is up to date, so nothing was submitted.",
                 is_sweep() ? "sweep" : "run", folder);
    }
    sizing_ = size_jobs(arguments_, options_, site_, all, training_);
    const std::span<const Work> taken = within_limits(all);
    jobs_.try_out(text);
    if (!tunes_in_one_job()) jobs_.try_out(request_for_gathering(site_, options_));
    jobs_.try_out(training_);
    for (const Work& work : options_.dry_run ? Chain() : taken) fetch_weights(arguments_, work.run);

    const auto datasets = add_preprocessing(taken);
    const auto most_running = static_cast<size_t>(
        std::ceil(training_.partition.max_running_jobs.value_or(static_cast<double>(all.size()))));
    std::vector<Words> lanes(std::min(most_running, taken.size()),
                             training_.partition.max_running_jobs ? earlier_ : Words());
    const auto each = static_cast<size_t>(sizing_.runs_a_job);
    for (size_t i = 0; i < taken.size(); i += each) {
      add_chain(taken.subspan(i, std::min(each, taken.size() - i)), datasets,
                lanes[i / each % lanes.size()]);
    }
    if (is_sweep()) {
      say("{} run(s) of {}, {} to a job, in at most {} job(s) at a time.", taken.size(),
          runs.size(), each, std::min(lanes.size(), (taken.size() + each - 1) / each));
    }
    if (taken.size() < all.size()) {
      say("The site takes no more jobs now, so {} run(s) are left; give this command again later.",
          all.size() - taken.size());
    }
    if (options_.dry_run) return;
    const Partition& partition = training_.partition;
    if (const int64_t running = queued_in(partition, /*only_running=*/true);
        running >= partition.max_running_jobs.value_or(INT32_MAX))
      say("You have {} running job(s) in {}, its limit, so these wait.", running, partition.name);
    const std::string name = is_sweep() ? "riata-RUN" : job_name(folder);
    say("The logs will be {}-JOB.out in this folder, and the results in {}.", name, folder);
    say("To watch it: riata-status {0}\nTo stop it, with a checkpoint: riata-cancel {0}",
        quoted_for_shell({folder}));
    if (!is_sweep()) say("To cancel all of it: scancel --name {}", name);
  }

  const Arguments& arguments_;
  const SubmitOptions options_;
  const Site site_;
  Request training_;
  Submission jobs_;
  Queue queue_;
  Words earlier_;
  Sizing sizing_;
};

}  // namespace

void submit(const Arguments& arguments) { Submitter(arguments).run(); }

}  // namespace riata
