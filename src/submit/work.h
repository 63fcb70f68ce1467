// What each run has left to do, and the jobs that this takes.
#pragma once

#include <algorithm>

#include "submit/request.h"

namespace riata {

struct Work {
  Run run;
  std::vector<std::string_view> parts;  // of preprocess, train, gather and evaluate

  [[nodiscard]] bool has(std::string_view part) const {
    return std::ranges::count(parts, part) > 0;
  }
};

// Downloads what it takes to tell, and refuses as a step would.
Work work_of(const Arguments& arguments, const Run& run);
void fetch_weights(const Arguments& arguments, const Run& run);

struct Sizing {
  int64_t links = 1;  // training jobs, each resuming from the last
  int64_t runs_a_job = 1;
};

// Plans the runs, prints the first one's plan, and fills in the request's time and memory.
Sizing size_jobs(const Arguments& arguments, const SubmitOptions& options, const Site& site,
                 const std::vector<Work>& all, Request& request);

}  // namespace riata
