#include "submit/request.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "base/places.h"

namespace riata {
namespace {

constexpr int kUsualCpus = 4;
constexpr int kCpusToGather = 2;
constexpr double kUsualGibAGpu = 32;
constexpr double kUsualGibWithoutGpus = 16;

// A partition that the site's file lacks may still exist.
Partition partition_of(const Site& site, const std::string& name) {
  for (const auto& [key, facts] : site.partitions) {
    if (lower_case(key) == lower_case(name)) return facts;
  }
  return {.name = name};
}

Request without_gpus(const Site& site, const std::string& name, const SubmitOptions& options) {
  Request request{partition_of(site, name), 1, to_minutes(options.cpu_time)};
  request.partition.gpus = 0;
  request.check("--cpu-time");
  return request;
}

}  // namespace

int64_t to_minutes(const std::string& time) {
  const size_t dash = time.find('-');
  Words fields = split_at(time.substr(dash + 1), ':');
  // Hours come first after days, or as one of three.
  if (dash == std::string::npos && fields.size() < 3) fields.insert(fields.begin(), "0");
  fields.insert(fields.begin(), dash == std::string::npos ? "0" : time.substr(0, dash));
  const bool is_time = fields.size() <= 4 && std::ranges::all_of(fields, [](const auto& field) {
                         return !field.empty() && field.size() <= 6 &&
                                field.find_first_not_of("0123456789") == std::string::npos;
                       });
  fields.resize(4, "0");
  const auto at = [&](size_t i) { return is_time ? std::stoll(fields[i]) : 0; };
  const int64_t minutes = (at(0) * 24 + at(1)) * 60 + at(2) + (at(3) + 59) / 60;
  if (minutes == 0)
    throw InputError("'{}' is not a time limit; write it as 90, 12:00:00 or 2-00:00:00", time);
  return minutes;
}

std::string as_time_limit(int64_t minutes) {
  return fmt::format("{}:{:02}:00", minutes / 60, minutes % 60);
}

void Request::check(std::string_view time_flag) const {
  partition.check_nodes(nodes);
  if (const std::optional<int64_t> most = partition.most_minutes(); most && minutes > *most) {
    throw InputError("a job in {} may run for {}, not {}; use a shorter {}", partition.name,
                     as_time_limit(*most), as_time_limit(minutes), time_flag);
  }
}

Words Request::flags(const Site& site, const SubmitOptions& options) const {
  Words words = split_at(partition.select, ' ');
  std::erase(words, "");
  if (words.empty() && !partition.name.empty()) words.push_back("--partition=" + partition.name);
  const int tasks = std::max(partition.gpus, 1);
  words.insert(words.end(),
               {fmt::format("--nodes={}", nodes), fmt::format("--ntasks-per-node={}", tasks),
                "--time=" + as_time_limit(minutes)});
  // A site that hands out whole nodes may reject any request for a part of one.
  if (site.request_gpus) {
    if (partition.gpus > 0) words.push_back(fmt::format("--gpus-per-node={}", partition.gpus));
    const bool is_whole = !cpus && partition.cores >= tasks;
    words.push_back(fmt::format("--cpus-per-task={}",
                                is_whole ? partition.cores / tasks : cpus.value_or(kUsualCpus)));
    // A site's default may be a gigabyte a CPU. To Slurm, 0 is all that the node has.
    const double usual = partition.gpus > 0 ? kUsualGibAGpu : kUsualGibWithoutGpus;
    const double gib = tasks * std::max(usual, std::ceil(1.25 * host_memory / 0x1p30));
    if (std::ranges::none_of(options.sbatch, [](auto& word) { return word.starts_with("--mem"); }))
      words.push_back(is_whole ? "--mem=0" : fmt::format("--mem={}G", gib));
  }
  if (options.account) words.push_back("--account=" + *options.account);
  words.insert(words.end(), options.sbatch.begin(), options.sbatch.end());
  return words;
}

std::string site_name(const SubmitOptions& options) {
  if (options.site) return *options.site;
  if (const auto name = environment_variable("RIATA_SITE")) return *name;
  if (std::string_view(RIATA_BUILT_SITE).empty())
    throw InputError("say where this is, as in --site lonestar6, or --site slurm for any");
  return jobs_folder() / "sites" / RIATA_BUILT_SITE;
}

Request request_for_training(const Site& site, const SubmitOptions& options) {
  Request request{partition_of(site, options.partition.value_or(site.default_partition)),
                  options.nodes};
  Partition& partition = request.partition;
  if (!options.gpus && !site.partitions.contains(partition.name)) {
    throw InputError("{} doesn't describe {}; give its GPUs a node with --gpus{}{}",
                     site.file.string(),
                     partition.name.empty() ? "the default partition" : partition.name,
                     site.partitions.empty() ? "" : ", or choose one of: ",
                     fmt::join(std::views::keys(site.partitions), " "));
  }
  partition.gpus = static_cast<int>(options.gpus.value_or(partition.gpus));
  partition.check_nodes(request.nodes);
  return request;
}

Request request_for_text(const Site& site, const SubmitOptions& options) {
  return without_gpus(site, options.cpu_partition.value_or(site.cpu_partition), options);
}

Request request_for_gathering(const Site& site, const SubmitOptions& options) {
  Request request =
      without_gpus(site, options.cpu_partition.value_or(site.gather_partition), options);
  request.cpus = request.partition.cores == 1 ? 1 : kCpusToGather;
  return request;
}

}  // namespace riata
