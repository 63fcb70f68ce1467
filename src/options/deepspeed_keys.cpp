#include "options/deepspeed_keys.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "options/table.h"

namespace riata {
namespace {

constexpr uint64_t kMaxConfigBytes = 1 << 20;

// Each list has a space on both sides of every name.
constexpr std::string_view kSections =
    " bf16 bfloat16 fp16 optimizer optimizer.params scheduler scheduler.params zero_optimization "
    "zero_optimization.offload_optimizer zero_optimization.offload_param data_types ";

// By their last part, in whichever section.
constexpr std::string_view kTuning =
    " activation_checkpointing aio allgather_bucket_size allgather_partitions allgather_sequential "
    "auto_cast autotuning buffer_count buffer_dtype buffer_size check_grad_overflow check_overflow "
    "checkpoint comet comms_logger compile consecutive_hysteresis contiguous_gradients "
    "cpu_offload_use_pin_memory csv_monitor disable_allgather disable_python_gc dump_state "
    "elastic_checkpoint enable_sanity_checks fast_init flops_profiler foreach "
    "fp32_allreduce fused gather_16bit_weights_on_model_save grad_accum_dtype "
    "gradient_predivide_factor hysteresis ignore_unused_parameters immediate_grad_update "
    "leaf_module legacy_fusion legacy_stage1 load_from_fp32_weights log_level "
    "log_trace_cache_warnings loss_scale_window max_in_cpu max_live_parameters max_reuse_distance "
    "memory_breakdown memory_efficient_linear mics_hierarchical_params_gather min_loss_scale "
    "nebula nvme_path overlap_comm override_module_apply param_persistence_threshold "
    "parameter_alignment pin_memory pipeline_read pipeline_write prefetch_bucket_size "
    "prescale_gradients ratio reduce_bucket_size reduce_scatter round_robin_gradients "
    "set_grad_none sparse_gradients steps_per_print sub_group_size tensorboard timers "
    "use_multi_rank_bucket_allreduce wall_clock_breakdown wandb zero_allow_untested_optimizer "
    "zero_force_ds_cpu_optimizer zero_hpz_partition_size ";

bool is_among(std::string_view names, const std::string& name) {
  return name.find(' ') == std::string::npos && names.find(" " + name + " ") != std::string::npos;
}

// An object or a list is only ever on or off.
std::string to_word(const Json& value) {
  if (value.is_string()) return lower_case(value.get_ref<const std::string&>());
  if (value.is_number_float()) return fmt::to_string(value.get<double>());  // 3.0 is "3"
  if (value.is_primitive()) return value.dump();
  const bool is_off = value.empty() || (value.contains("enabled") && value.at("enabled") == false);
  return is_off ? "false" : value.dump(-1, ' ', true).substr(0, 60);
}

}  // namespace

DeepSpeedKeys::DeepSpeedKeys(fs::path path) : path_(std::move(path)) {
  const Json config = parse_json(read_file(path_, kMaxConfigBytes), path_.string());
  if (!config.is_object()) throw InputError("{} must hold a JSON object", path_.string());
  std::vector<std::pair<std::string, const Json*>> sections{{"", &config}};
  for (size_t next = 0; next < sections.size(); ++next) {
    const std::string prefix = sections[next].first;
    for (const auto& [spelling, value] : sections[next].second->items()) {
      const std::string name = lower_case(spelling);
      const std::string key = prefix + name;
      if (value.is_null() || name.starts_with('_') || name == "comment") continue;
      if (value.is_object() && is_among(kSections, key)) {
        sections.emplace_back(key + ".", &value);
      } else if (is_among(kTuning, name) || name.starts_with("stage3_")) {
        tuning_.push_back(key);
      } else if (key == "optimizer.params.betas" && value.is_array() && value.size() == 2) {
        for (const size_t i : {0, 1}) entries_[fmt::format("{}[{}]", key, i)] = {to_word(value[i])};
      } else {
        entries_[key] = {to_word(value)};
      }
    }
  }
}

std::optional<std::string> DeepSpeedKeys::find(std::string_view key) const {
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? std::nullopt : std::optional(entry->second.word);
}

std::optional<std::string> DeepSpeedKeys::take(std::string_view key) {
  if (const auto entry = entries_.find(key); entry != entries_.end()) entry->second.is_read = true;
  return find(key);
}

bool DeepSpeedKeys::has_section(std::string_view name) const {
  const std::string prefix = std::string(name) + ".";
  const auto entry = entries_.lower_bound(prefix);
  return entry != entries_.end() && entry->first.starts_with(prefix);
}

void DeepSpeedKeys::refuse_unread() const {
  for (const auto& [key, entry] : entries_) {
    if (entry.is_read || entry.word == "false") continue;
    throw InputError(
        "{} is {:.60}, which Riata doesn't implement and which may change the result; check its "
        "spelling, or take it out. docs/deepspeed.md lists the keys that are read",
        origin(key), entry.word);
  }
}

std::string DeepSpeedKeys::origin(std::string_view key) const {
  return fmt::format("{}: {:.100}", path_.string(), key);
}

}  // namespace riata
