// The nodes that a job asks for, within its site's rules.
#pragma once

#include "cluster/site.h"
#include "submit/arguments.h"

namespace riata {

struct Request {
  Partition partition;
  int64_t nodes = 1;
  int64_t minutes = 0;
  std::optional<int> cpus;  // in place of the node's, for a job that can't use them
  double host_memory = 0;   // that a rank is planned to need

  // Throws unless the partition allows its nodes and its time.
  void check(std::string_view time_flag) const;
  [[nodiscard]] Words flags(const Site& site, const SubmitOptions& options) const;
};

// Of the options, or else of $RIATA_SITE, or else of the installation.
std::string site_name(const SubmitOptions& options);

// Their minutes are left to the caller.
Request request_for_training(const Site& site, const SubmitOptions& options);
Request request_for_text(const Site& site, const SubmitOptions& options);
Request request_for_gathering(const Site& site, const SubmitOptions& options);

// Reads any of sbatch's forms, and rounds seconds up as it does.
int64_t to_minutes(const std::string& time);
std::string as_time_limit(int64_t minutes);

}  // namespace riata
