#include "cluster/site.h"

#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/places.h"
#include "options/table.h"
#include "options/toml_file.h"

namespace riata {
namespace {

constexpr double kLargestFigure = 1e9;

// One table of a site's file.
struct Facts {
  const toml::table& table;
  const fs::path& file;
  mutable std::set<std::string> asked;

  // In any letter case.
  [[nodiscard]] const toml::node* find(std::string_view key) const {
    asked.emplace(key);
    for (const auto& [name, node] : table) {
      if (lower_case(name.str()) == lower_case(key)) return &node;
    }
    return nullptr;
  }

  void warn_of_others() const {
    for (const auto& [name, node] : table) {
      if (asked.contains(lower_case(name.str()))) continue;
      log::warning("{}, line {}: {} means nothing there; the keys are {}", file.string(),
                   node.source().begin.line, name.str(), fmt::join(asked, ", "));
    }
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view wanted) const {
    throw InputError("{}, line {}: {} takes {}", file.string(), find(key)->source().begin.line, key,
                     wanted);
  }

  [[nodiscard]] std::string text(std::string_view key, const std::string& fallback = "") const {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_string()) refuse(key, "text in quotes");
    return node != nullptr ? node->value_or(fallback) : fallback;
  }

  [[nodiscard]] bool flag(std::string_view key, bool fallback) const {
    const toml::node* node = find(key);
    if (node != nullptr && !node->is_boolean()) refuse(key, "true or false");
    return node != nullptr ? node->value_or(fallback) : fallback;
  }

  [[nodiscard]] std::optional<double> number(std::string_view key, double unit = 1) const {
    const toml::node* node = find(key);
    if (node == nullptr) return std::nullopt;
    const double value = node->is_number() ? node->value_or(-1.0) : -1;
    if (value >= 0 && value <= kLargestFigure) return value * unit;
    refuse(key, "a number from 0 to 1e9, with no quotes or unit");
  }

  // Zero would say nothing of a limit or a size.
  [[nodiscard]] std::optional<double> positive(std::string_view key, double unit = 1) const {
    const std::optional<double> value = number(key, unit);
    return value == 0 ? std::nullopt : value;
  }
};

Partition read_partition(const std::string& name, const Facts& facts) {
  const bool bf16 = facts.flag("bf16", true);
  const double gpus = facts.number("gpus").value_or(0);
  if (gpus > find_option("gpus").option->max) facts.refuse("gpus", "the GPUs of one node");
  return {.name = name,
          .select = facts.text("select"),
          .gpus = static_cast<int>(gpus),
          .cores = static_cast<int>(facts.number("cores").value_or(0)),
          .gpu = facts.text("gpu"),
          .bf16 = bf16,
          .fp8 = facts.flag("fp8", bf16),
          .gpu_memory = facts.positive("gpu_memory_gib", 0x1p30),
          .gpu_flops = facts.positive("gpu_tflops", 1e12),
          .gpu_link = facts.positive("gpu_link_gb_s", 1e9),
          .network = facts.positive("network_gb_s", 1e9),
          .memory = facts.positive("memory_gb", 1e9),
          .local_disk = facts.positive("local_disk_gb", 1e9),
          .min_nodes = facts.positive("min_nodes"),
          .max_nodes = facts.positive("max_nodes"),
          .max_hours = facts.positive("max_hours"),
          .max_running_jobs = facts.positive("max_running_jobs"),
          .max_submitted_jobs = facts.positive("max_submitted_jobs"),
          .service_units = facts.number("service_units")};
}

fs::path find_site(const std::string& name) {
  if (fs::is_regular_file(name)) return name;
  const fs::path folder = jobs_folder() / "sites";
  std::set<std::string> known;
  std::error_code missing;
  for (const fs::path& file : fs::directory_iterator(folder, missing)) {
    if (file.extension() != ".toml") continue;
    if (file.stem() == lower_case(name)) return file;
    known.insert(file.stem());
  }
  if (known.empty()) {
    throw InputError("the site files were not found; set RIATA_ROOT to Riata's folder");
  }
  throw InputError("there is no site {}; give one of {}, or the path of a site's file", name,
                   fmt::join(known, ", "));
}

}  // namespace

void Partition::check_nodes(int64_t nodes) const {
  if (static_cast<double>(nodes) > max_nodes.value_or(INFINITY)) {
    throw InputError("--nodes is {}, but a job in {} may have at most {} nodes", nodes, name,
                     max_nodes.value_or(0));
  }
  if (static_cast<double>(nodes) < min_nodes.value_or(0)) {
    throw InputError("--nodes is {}, but a job in {} needs at least {} nodes", nodes, name,
                     min_nodes.value_or(0));
  }
}

std::optional<int64_t> Partition::most_minutes() const {
  if (!max_hours) return std::nullopt;
  return std::max<int64_t>(static_cast<int64_t>(*max_hours * 60), 1);
}

fs::path jobs_folder() {
  fs::path installed = fs::canonical("/proc/self/exe").parent_path().parent_path() / "jobs";
  if (fs::is_directory(installed / "sites")) return installed;
  return fs::path(environment_variable("RIATA_ROOT").value_or("")) / "jobs";
}

Site::Site(const std::string& name) : file(find_site(name)) {
  const toml::table table = read_toml(file, "A site's file");
  const Facts facts{table, file};
  for (const auto& [key, node] : table) {
    if (node.is_table() && key != "partitions")
      facts.refuse(key.str(), "no table; write a partition as [partitions.NAME]");
  }
  title = facts.text("title", file.stem());
  cpu_partition = facts.text("cpu_partition");
  gather_partition = facts.text("gather_partition", cpu_partition);
  request_gpus = facts.flag("request_gpus", true);
  default_partition = facts.text("default_partition");
  scratch_quota = facts.positive("scratch_gb", 1e9);
  minimum_charge_hours = facts.number("minimum_charge_minutes", 1.0 / 60).value_or(0);
  // The job scripts read the rest.
  facts.asked.insert({"partitions", "cuda_architectures", "fabric", "launcher", "local_dir",
                      "modules", "purge_days", "runtime_modules"});
  facts.warn_of_others();
  if (!table.contains("partitions")) return;
  if (!table["partitions"].is_table()) facts.refuse("partitions", "tables: [partitions.NAME]");
  const Facts all{*table["partitions"].as_table(), file};
  for (const auto& [key, node] : all.table) {
    const std::string partition_name(key.str());
    if (!node.is_table()) all.refuse(partition_name, "a table: [partitions.NAME]");
    const Facts own{*node.as_table(), file};
    partitions[partition_name] = read_partition(partition_name, own);
    own.warn_of_others();
  }
}

Partition Site::partition(const std::optional<std::string>& name) const {
  const std::string wanted = name.value_or(default_partition);
  if (partitions.empty()) return {.name = wanted};
  std::vector<std::string> known;
  for (const auto& [key, facts] : partitions) {
    if (lower_case(key) == lower_case(wanted)) return facts;
    known.push_back(key);
  }
  throw InputError("{} describes no partition '{}'; give --partition one of {}", file.string(),
                   wanted, fmt::join(known, ", "));
}

fs::path Site::job_script(const Partition& partition) const {
  const std::string name = file.stem();
  for (const std::string& script : {name + "-" + partition.name + ".sh", name + ".sh"}) {
    if (fs::exists(file.parent_path() / script)) return file.parent_path() / script;
  }
  return jobs_folder() / "finetune.sh";
}

}  // namespace riata
