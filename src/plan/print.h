// A forecast for people, and for scripts. docs/planning.md describes both.
#pragma once

#include <string>
#include <vector>

#include "plan/forecast.h"

namespace riata {

// The shell command that starts the job, from riata-plan's own arguments. Empty if nothing fits.
std::string submit_command(const Forecast& forecast, const std::vector<std::string>& arguments);

std::string as_text(const Forecast& forecast, const std::string& command);
std::string as_json(const Forecast& forecast, const std::string& command);

}  // namespace riata
