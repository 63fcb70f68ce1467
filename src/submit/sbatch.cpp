#include "submit/sbatch.h"

#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "cluster/session.h"
#include "queue/job_log.h"
#include "queue/scheduler.h"

namespace riata {

Submission::~Submission() {
  try {
    if (!options_.dry_run) cancel_jobs(ids_);
  } catch (const std::exception& error) {
    log::write_error(error.what());
  }
}

void Submission::try_out(const Request& request) const {
  if (options_.dry_run) return;
  const Words flags = request.flags(site_, options_);
  Command command{{"sbatch", "--test-only"}, Command::Errors::kInOutput};
  command.words.insert(command.words.end(), flags.begin(), flags.end());
  command.words.push_back(jobs_folder() / "finetune.sh");
  const auto [code, answer] = command.run();
  if (code == 0) return;
  std::cerr << answer;
  throw InputError("Slurm would not run a job with {}; nothing was submitted",
                   quoted_for_shell(flags));
}

std::string Submission::add(const std::string& part, const Request& request, const Words& words,
                            const std::vector<const Run*>& runs) {
  Words command = request.flags(site_, options_);
  command.insert(command.end(), words.begin(), words.end());
  if (options_.dry_run) {
    ids_.push_back(fmt::format("JOB{}", ids_.size() + 1));
    std::cout << "sbatch " << quoted_for_shell(command) << "  # " << ids_.back() << '\n';
    return ids_.back();
  }
  catch_stop_signals(/*also_interrupt=*/true);
  command.insert(command.begin(), {"sbatch", "--parsable"});
  const auto [code, answer] = Command{command}.run();
  // TACC's sbatch prints a banner before the number, and a federation's a name after it.
  const Words lines = split_at(answer, '\n');
  std::string id = lines.empty() ? "" : lines.back().substr(0, lines.back().find(';'));
  if (code != 0 || id.empty() || id.find_first_not_of("0123456789") != std::string::npos) {
    std::cerr << answer;
    throw InputError("sbatch refused the {} job, so nothing stays in the queue", part);
  }
  ids_.push_back(id);
  if (stop_signal() != 0) throw Error("interrupted, so nothing stays in the queue");
  std::cout << "job " << id << ": " << part << '\n' << std::flush;
  JobFacts facts{part, static_cast<int>(runs.size()), request.partition.service_units,
                 60 * site_.minimum_charge_hours};
  if (facts.rate) *facts.rate *= static_cast<double>(request.nodes);
  for (const Run* run : runs) JobLog::note_submitted(run->folder, id, facts);
  return id;
}

}  // namespace riata
