#include "model/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace riata {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// The ways to stretch a model's context. Each slows some of the waves by `factor`.
struct Scaling {
  const ModelConfig& rope;
  double base;
  double factor;
  Rotary& rotary;

  [[nodiscard]] double context() const { return static_cast<double>(rotary.context); }

  void slow(float& frequency, double kept) const {
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }

  // The waves are those of a whole head, and the slower ones stand still.
  void proportional(double usual_share) const {
    const double turning = std::floor(rope.real("partial_rotary_factor", usual_share) *
                                      static_cast<double>(rotary.frequencies.size()));
    for (double place = 0; float& frequency : rotary.frequencies)
      frequency = place++ < turning ? frequency / static_cast<float>(rope.real("factor", 1)) : 0;
  }

  // Blends by how many waves fit in the context.
  void llama3() const {
    const double low = rope.real("low_freq_factor", 1);
    const double high = rope.real("high_freq_factor", 4);
    if (high <= low) rope.refuse("high_freq_factor", "but must be above low_freq_factor");
    for (float& frequency : rotary.frequencies) {
      slow(frequency, std::clamp((context() * frequency / kTurn - low) / (high - low), 0.0, 1.0));
    }
  }

  // Blends by the pair's place, between those that make beta_fast and beta_slow waves.
  void yarn() const {
    const auto pairs = static_cast<double>(rotary.frequencies.size());
    const auto place_of = [&](const char* key, double usual) {
      const double waves = rope.real(key, 0) > 0 ? rope.real(key, 0) : usual;
      return pairs * std::log(context() / (waves * kTurn)) / std::log(base);
    };
    const bool rounds = rope.flag("truncate", true);
    const double fast = place_of("beta_fast", 32);
    const double slowest = place_of("beta_slow", 1);
    const double low = std::max(rounds ? std::floor(fast) : fast, 0.0);
    const double high = std::min(rounds ? std::ceil(slowest) : slowest, 2 * pairs - 1);
    for (size_t i = 0; i < rotary.frequencies.size(); ++i) {
      const double along = (static_cast<double>(i) - low) / (high == low ? 1e-3 : high - low);
      slow(rotary.frequencies[i], 1 - std::clamp(along, 0.0, 1.0));
    }
    const auto growth = [&](double by) { return 1 + 0.1 * by * std::log(std::max(factor, 1.0)); };
    const double above = rope.real("mscale", 0);
    const double below = rope.real("mscale_all_dim", 0);
    rotary.magnitude = rope.real(
        "attention_factor", above > 0 && below > 0 ? growth(above) / growth(below) : growth(1));
  }

  // Each wave has a factor of its own for short examples, and another for long ones.
  void longrope() const {
    rotary.long_frequencies = rotary.frequencies;
    for (const auto& [key, waves] : {std::pair("short_factor", &rotary.frequencies),
                                     std::pair("long_factor", &rotary.long_frequencies)}) {
      const std::vector<double> factors = rope.reals(key, std::ssize(*waves));
      if (factors.size() > waves->size() || std::ranges::min(factors) <= 0)
        rope.refuse(key, "but must list a number above 0 for each pair that turns");
      for (size_t i = 0; i < factors.size(); ++i) (*waves)[i] /= static_cast<float>(factors[i]);
    }
    rotary.magnitude = rope.real(
        "attention_factor", std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(context())));
  }
};

// transformers 4 writes rope_theta and rope_scaling. 5 joins them in rope_parameters, which may
// have a section for each type of layer.
ModelConfig rope_of(const ModelConfig& config, const Decoder& family, bool slides) {
  const ModelConfig parameters = config.section("rope_parameters");
  const bool is_by_type = parameters.has("full_attention") || parameters.has("sliding_attention");
  if (slides && (is_by_type || family.sliding_rope_theta))
    return parameters.section("sliding_attention");
  if (config.has("rope_scaling")) return config.section("rope_scaling");
  return is_by_type ? parameters.section("full_attention") : parameters;
}

int64_t turned_size(const ModelConfig& config, const ModelConfig& rope, const Decoder& family,
                    int64_t head_size) {
  constexpr const char* kKey = "partial_rotary_factor";
  const ModelConfig& place = rope.has(kKey) ? rope : config;
  const double share = place.real(kKey, 1);
  if (share != 1 && !family.partial_rotary) place.refuse(kKey, "which this family doesn't have");
  const auto size = static_cast<int64_t>(static_cast<double>(head_size) * std::min(share, 2.0));
  if (size == 0 || size > head_size || size % 2 != 0)
    place.refuse(kKey, "but must take an even number of a head's elements");
  return size;
}

}  // namespace

Rotary read_rotary(const ModelConfig& config, const Decoder& family, bool slides,
                   int64_t head_size) {
  const ModelConfig rope = rope_of(config, family, slides);
  const double usual_base = config.real("rope_theta", 1e4);
  const double base =
      rope.real("rope_theta", slides ? family.sliding_rope_theta.value_or(usual_base) : usual_base);
  if (base <= 1)
    (rope.has("rope_theta") ? rope : config).refuse("rope_theta", "but must be above 1");
  constexpr const char* kContext = "original_max_position_embeddings";
  const int64_t longest = config.size("max_position_embeddings", 2048);
  Rotary rotary{.context = config.size(kContext, rope.size(kContext, longest))};
  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  const int64_t size =
      type == "proportional" ? head_size : turned_size(config, rope, family, head_size);
  for (int64_t i = 0; i < size; i += 2) {
    rotary.frequencies.push_back(
        1 / std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(size)));
  }
  if (family.growing_queries) rotary.query_growth = rope.real("llama_4_scaling_beta", 0);

  const Scaling scaling{
      rope, base,
      rope.real("factor", static_cast<double>(longest) / static_cast<double>(rotary.context)),
      rotary};
  if (scaling.factor == 0) rope.refuse("factor", "but must be above 0");
  if (type == "linear") {
    for (float& frequency : rotary.frequencies) frequency /= static_cast<float>(scaling.factor);
  } else if (type == "proportional") {
    scaling.proportional(config.real("partial_rotary_factor", 1));
  } else if (type == "llama3") {
    scaling.llama3();
  } else if (type == "longrope" || (family.yarn_is_longrope && (type == "yarn" || type == "su"))) {
    scaling.longrope();
  } else if (type == "yarn") {
    scaling.yarn();
  } else if (type != "default" && type != "dynamic" && type != "mrope") {
    // "dynamic" begins only past the longest example, and "mrope" differs only for pictures.
    rope.refuse(
        type_key,
        "but Riata has only default, dynamic, linear, llama3, longrope, proportional and yarn");
  }
  return rotary;
}

}  // namespace riata
