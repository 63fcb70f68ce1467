#include "report/launches.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"

namespace riata {
namespace {

constexpr int kLaunchesVersion = 1;
constexpr std::string_view kName = "launches.json";

}  // namespace

// nlohmann's macro finds these two by argument, which it can't in an unnamed namespace.
static void to_json(Json& json, const RankTime& rank) {
  json = {{"host", rank.host}, {"tokens", rank.tokens}};
  for (size_t i = 0; i < kWorkNames.size(); ++i) json["seconds"][kWorkNames[i]] = rank.seconds[i];
}

static void from_json(const Json& json, RankTime& rank) {
  json.at("host").get_to(rank.host);
  json.at("tokens").get_to(rank.tokens);
  for (size_t i = 0; i < kWorkNames.size(); ++i) {
    json.at("seconds").at(kWorkNames[i]).get_to(rank.seconds[i]);
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, started, updated, job, from_step, step, total_steps,
                                   layout, outcome, ranks)

std::vector<Launch> read_launches(const fs::path& run_dir) {
  const fs::path path = run_dir / kName;
  if (!fs::exists(path)) return {};
  try {
    const Json file = read_json(path);
    if (file.at("version") > kLaunchesVersion) throw InputError("it is from a later release");
    return file.at("launches");
  } catch (const std::exception& error) {
    log::warning("passing over {}: {}", path.string(), error.what());
    return {};
  }
}

void write_launches(const fs::path& run_dir, const std::vector<Launch>& launches) {
  write_json(run_dir / kName,
             {{"format", "riata-launches"}, {"version", kLaunchesVersion}, {"launches", launches}});
}

}  // namespace riata
