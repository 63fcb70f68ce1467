#include "options/deepspeed.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "options/deepspeed_keys.h"

namespace riata {
namespace {

constexpr std::string_view kAuto = "auto";

class Translation {
 public:
  Translation(const fs::path& path, Choices& choices) : keys_(path), choices_(choices) {}

  void run() {
    read_zero();
    read_precision();
    read_batch();
    copy("gradient_clipping", "max_grad_norm");
    // The scheduler's peak comes first, since it outranks the optimiser's default.
    if (keys_.has_section("scheduler")) read_scheduler();
    if (keys_.has_section("optimizer")) read_optimizer();
    keys_.refuse_unread();
  }

 private:
  // Nothing if the key is absent, or "auto", which leaves the matter to the flags and the recipe.
  std::optional<std::string> fixed(std::string_view key) {
    const std::optional<std::string> word = keys_.take(key);
    return word == kAuto ? std::nullopt : word;
  }

  [[nodiscard]] Choice parse(std::string_view key, const std::string& option,
                             const std::string& word) const {
    return {parse_value(*find_option(option).option, {word}, keys_.origin(key)), keys_.origin(key)};
  }

  [[nodiscard]] bool is_chosen(const std::string& option) const {
    return choices_.contains(option) &&
           choices_.at(option).value != OptionValue(std::string(kAuto));
  }

  void set(std::string_view key, const std::string& option, const std::string& word) {
    const Choice choice = parse(key, option, word);
    if (is_chosen(option)) require_agreement(choices_.at(option), choice);
    choices_[option] = choice;
  }

  // Returns whether the file fixes it.
  bool copy(std::string_view key, const std::string& option) {
    const auto word = fixed(key);
    if (word) set(key, option, *word);
    return word.has_value();
  }

  // DeepSpeed's default for a key that the file lacks. A flag or the recipe beats it.
  void fall_back(std::string_view key, const std::string& option, const std::string& word) {
    if (!keys_.find(key) && !is_chosen(option)) set(key, option, word);
  }

  std::optional<bool> switched(std::string_view key) {
    const auto word = fixed(key);
    if (!word) return std::nullopt;
    return std::get<bool>(parse_value({.kind = Kind::kFlag}, {*word}, keys_.origin(key)));
  }

  void refuse_beside(std::string_view key, const std::string& option, std::string_view what) const {
    if (!choices_.contains(option)) return;
    throw InputError("{} and {} both set {}; keep one", choices_.at(option).origin,
                     keys_.origin(key), what);
  }

  void read_zero() {
    copy("zero_optimization.stage", "zero");
    const std::string optimizer = "zero_optimization.offload_optimizer.device";
    const std::string weights = "zero_optimization.offload_param.device";
    const auto offloads = [&](const std::string& key, const std::string& old_key) {
      const std::optional<bool> old = switched("zero_optimization." + old_key);
      const auto device = fixed(key);
      if (!device) return old;
      if (device != "cpu" && device != "none") {
        throw InputError("{} is {:.60}, but Riata offloads only to host memory; write cpu or none",
                         keys_.origin(key), *device);
      }
      return std::optional(device == "cpu");
    };
    const std::optional<bool> offloads_optimizer = offloads(optimizer, "cpu_offload");
    const auto stage = keys_.find("zero_optimization.stage");
    // DeepSpeed offloads weights only at stage 3.
    if (offloads(weights, "cpu_offload_param") == true && (stage == "3" || stage == kAuto)) {
      set(weights, "offload", "all");
    } else if (offloads_optimizer) {
      set(optimizer, "offload", *offloads_optimizer ? "optimizer" : "none");
    }
    if (const auto group = fixed("zero_optimization.mics_shard_size"); group && group != "-1") {
      set("zero_optimization.mics_shard_size", "shard_within", *group);
    }
    if (const auto type = fixed("communication_data_type")) {
      set("communication_data_type", "gradient_compression", type == "fp32" ? "none" : *type);
    }
  }

  void read_precision() {
    bool is_left_open = false;
    bool rules_one_out = false;
    for (const auto& [key, type] : {std::pair("fp16.enabled", "fp16"),
                                    {"bf16.enabled", "bf16"},
                                    {"bfloat16.enabled", "bf16"}}) {
      const std::optional<bool> enabled = switched(key);
      is_left_open = is_left_open || keys_.find(key) == kAuto;
      if (enabled == true) set(key, "precision", type);
      if (enabled != false) continue;
      rules_one_out = true;
      if (is_chosen("precision") &&
          choices_.at("precision").value == OptionValue(std::string(type))) {
        require_agreement(choices_.at("precision"), {false, keys_.origin(key)});
      }
    }
    if (!is_chosen("precision") && (rules_one_out || !is_left_open)) {
      set("bf16.enabled", "precision", "fp32");
    }

    const auto number = [&](std::string_view key) -> std::optional<double> {
      const auto word = fixed(key);
      if (!word) return std::nullopt;
      return std::get<double>(parse_value({.kind = Kind::kReal}, {*word}, keys_.origin(key)));
    };
    const double scale = number("fp16.loss_scale").value_or(0);
    const std::optional<double> power = number("fp16.initial_scale_power");
    if (scale != 0) {
      set("fp16.loss_scale", "initial_loss_scale", fmt::to_string(scale));
    } else if (power) {
      set("fp16.initial_scale_power", "initial_loss_scale", fmt::to_string(std::exp2(*power)));
    }
  }

  // The whole batch is the micro-batch, times the accumulation, times the ranks. Where the whole
  // is known, the factors say only how DeepSpeed would split it.
  void read_batch() {
    int64_t product = 1;
    std::vector<std::string> fixed_options;
    const bool has_whole = copy("train_batch_size", "batch_size");
    for (const auto& [key, option] :
         {std::pair("train_micro_batch_size_per_gpu", "per_device_train_batch_size"),
          {"gradient_accumulation_steps", "gradient_accumulation_steps"}}) {
      if (copy(key, option)) {
        product *= std::get<int64_t>(choices_.at(option).value);
        fixed_options.emplace_back(option);
      } else if (has_whole) {
        refuse_beside("train_batch_size", option, "the batch size");
      }
    }
    if (!choices_.contains("batch_size")) return;
    if (!has_whole && fixed_options.size() == 2) {
      refuse_beside("train_micro_batch_size_per_gpu", "batch_size", "the batch size");
    }
    const Choice& whole = choices_.at("batch_size");
    if (std::get<int64_t>(whole.value) % product != 0) {
      throw InputError("{} and {} disagree: {} examples don't split into parts of {}; keep one",
                       whole.origin, choices_.at(fixed_options.front()).origin,
                       std::get<int64_t>(whole.value), product);
    }
    for (const std::string& option : fixed_options) choices_.erase(option);
  }

  void read_scheduler() {
    const std::string type = keys_.take("scheduler.type").value_or("missing");
    if (type != "warmuplr" && type != "warmupdecaylr" && type != "warmupcosinelr") {
      throw InputError(
          "{} is {:.60}; Riata has WarmupLR, WarmupDecayLR and WarmupCosineLR, and without a "
          "scheduler here it follows --lr-scheduler",
          keys_.origin("scheduler.type"), type);
    }
    set("scheduler.type", "lr_scheduler", type);
    const std::string params = "scheduler.params.";
    const auto copy_same = [&](const std::string& name) { copy(params + name, name); };
    copy_same("warmup_type");
    if (copy(params + "warmup_num_steps", "warmup_steps")) {
      refuse_beside(params + "warmup_num_steps", "warmup_ratio", "the warm-up");
    } else if (!is_chosen("warmup_ratio")) {
      fall_back(params + "warmup_num_steps", "warmup_steps", "1000");
    }
    if (keys_.find(params + "last_batch_iteration") == "-1")
      keys_.take(params + "last_batch_iteration");
    if (type != "warmuplr") copy_same("total_num_steps");
    if (type == "warmupcosinelr") {
      copy_same("warmup_min_ratio");
      copy_same("cos_min_ratio");
      return;
    }
    copy_same("warmup_min_lr");
    copy(params + "warmup_max_lr", "learning_rate");
    if (type == "warmupdecaylr") fall_back(params + "warmup_max_lr", "learning_rate", "0.001");
  }

  void read_optimizer() {
    const std::string type = keys_.take("optimizer.type").value_or("missing");
    if (type != "adam" && type != "adamw") {
      throw InputError("{} is {:.60}, but Riata's only optimiser is AdamW",
                       keys_.origin("optimizer.type"), type);
    }
    const std::string params = "optimizer.params.";
    copy(params + "lr", "learning_rate");
    fall_back(params + "lr", "learning_rate", "0.001");
    if (fixed(params + "betas")) {
      throw InputError("{} takes a list of two numbers", keys_.origin(params + "betas"));
    }
    copy(params + "betas[0]", "adam_beta1");
    copy(params + "betas[1]", "adam_beta2");
    copy(params + "eps", "adam_epsilon");
    copy(params + "weight_decay", "weight_decay");
    if (switched(params + "bias_correction") == false) {
      throw InputError("{} is false, but Riata's AdamW always corrects the bias; take it out",
                       keys_.origin(params + "bias_correction"));
    }
    // DeepSpeed's "Adam" is AdamW too, unless it is told otherwise.
    const bool is_decoupled = switched(params + "adam_w_mode").value_or(true) || type == "adamw";
    if (switched(params + "torch_adam") == true && is_decoupled) {
      fall_back(params + "weight_decay", "weight_decay", "0.01");
    }
    if (!is_decoupled && is_chosen("weight_decay") &&
        choices_.at("weight_decay").value != OptionValue(0.0)) {
      throw InputError(
          "{} is false, which makes {} a penalty in the gradient, but Riata's decay is AdamW's; "
          "take out one of them",
          keys_.origin(params + "adam_w_mode"), choices_.at("weight_decay").origin);
    }
  }

  DeepSpeedKeys keys_;
  Choices& choices_;
};

}  // namespace

void apply_deepspeed(const fs::path& path, Choices& choices) { Translation(path, choices).run(); }

void log_deepspeed_tuning(const fs::path& path) {
  const DeepSpeedKeys keys(path);
  if (keys.tuning().empty()) return;
  log::info("these keys of {} only tune DeepSpeed, and are ignored: {}", path.string(),
            fmt::join(keys.tuning(), ", "));
}

}  // namespace riata
