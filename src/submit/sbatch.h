#pragma once

#include "submit/request.h"

namespace riata {

// The jobs of one command. Half a chain would spend the allocation and leave no model, so they are
// withdrawn again unless `keep` is called. In a dry run they are only printed.
class Submission {
 public:
  Submission(const Site& site, const SubmitOptions& options) : site_(site), options_(options) {}
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;
  ~Submission();

  // Asks Slurm, which knows the limits and projects as they are today.
  void try_out(const Request& request) const;
  // Returns the job's id, having noted it in the folder of each run that it serves.
  std::string add(const std::string& part, const Request& request, const Words& words,
                  const std::vector<const Run*>& runs);
  void keep() { ids_.clear(); }

 private:
  const Site& site_;
  const SubmitOptions& options_;
  Words ids_;
};

}  // namespace riata
