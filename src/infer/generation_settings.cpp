#include "infer/generation_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

constexpr int64_t kLargest = 1 << 24;
// transformers 4 wrote this default into many configs.
constexpr int64_t kOldDefaultLength = 20;

// Keys that would change an answer, each with the value at which it doesn't.
constexpr std::pair<std::string_view, double> kUnsupported[] = {
    {"bad_words_ids", NAN},
    {"begin_suppress_tokens", NAN},
    {"constraints", NAN},
    {"diversity_penalty", 0},
    {"dola_layers", NAN},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"exponential_decay_length_penalty", NAN},
    {"force_words_ids", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_decoder_ids", NAN},
    {"forced_eos_token_id", NAN},
    {"guidance_scale", 1},
    {"max_time", NAN},
    {"num_beam_groups", 1},
    {"num_return_sequences", 1},
    {"penalty_alpha", 0},
    {"renormalize_logits", 0},
    {"sequence_bias", NAN},
    {"stop_strings", NAN},
    {"token_healing", 0},
    {"top_h", NAN},
    {"typical_p", 1},
    {"watermarking_config", NAN}};

// A model's settings for generation, with the options over them.
class Sources {
 public:
  explicit Sources(fs::path path) : path_(std::move(path)) {
    try {
      file_ = from_json(read_file(path_));
    } catch (const BadRecord& fault) {
      throw InputError("{}: {}; fix it, or download the model again", name(), fault.what());
    }
    if (!file_.is_object()) throw InputError("{} must hold a JSON object", name());
  }

  [[nodiscard]] std::string name() const { return path_.string(); }
  [[nodiscard]] const Datum& operator[](std::string_view key) const { return file_[key]; }
  [[nodiscard]] bool file_has(std::string_view key) const {
    return file_[key].is_defined() && !file_[key].is_null();
  }

  // A number in the file keeps to the range of the option of its name.
  template <typename T>
  [[nodiscard]] T number(std::string_view key, std::optional<T> given,
                         std::type_identity_t<T> fallback) const {
    if (given || !file_has(key)) return given.value_or(fallback);
    const Option& option = *find_option(key).option;
    return static_cast<T>(checked(key, file_[key], std::is_integral_v<T>, option.min, option.max));
  }

  // For keys with no option, or whose option means something else.
  [[nodiscard]] double file_number(std::string_view key, double max, bool whole) const {
    return file_has(key) ? checked(key, file_[key], whole, 0, max) : 0;
  }

  // One id or a list.
  [[nodiscard]] std::vector<int32_t> tokens(std::string_view key) const {
    std::vector<int32_t> ids;
    if (!file_has(key)) return ids;
    const Datum& value = file_[key];
    for (const Datum& id : value.is_list() ? value.items() : std::span(&value, 1)) {
      ids.push_back(static_cast<int32_t>(checked(key, id, /*whole=*/true, 0, kLargest)));
    }
    return ids;
  }

 private:
  [[nodiscard]] double checked(std::string_view key, const Datum& value, bool whole, double min,
                               double max) const {
    const double number = value.as_float();
    const bool fits = value.is_integer() || (!whole && value.kind() == Datum::Kind::kFloat);
    if (fits && number >= min && number <= max) return number;
    throw InputError("{}: {} holds {:.40}; make it a {}number from {} to {}", name(), key,
                     to_json(value), whole ? "whole " : "", min, max);
  }

  fs::path path_;
  Datum file_;
};

void warn_of_unsupported(const Sources& sources) {
  std::vector<std::string_view> ignored;
  for (const auto& [key, neutral] : kUnsupported) {
    const Datum& value = sources[key];
    const bool is_neutral =
        value.is_list() || value.is_object() ? value.items().empty() : value.as_float() == neutral;
    if (sources.file_has(key) && !is_neutral) ignored.push_back(key);
  }
  if (ignored.empty()) return;
  log::warning("{} sets {}, which Riata ignores; answers may differ from those of transformers",
               sources.name(), fmt::join(ignored, ", "));
}

std::vector<int32_t> choose_stop_tokens(const Sources& sources, const Tokenizer& tokenizer,
                                        bool eos_is_given) {
  std::vector<int32_t> stops = sources.tokens("eos_token_id");
  const std::optional<int32_t> eos = tokenizer.special_ids().eos;
  if (!eos || std::ranges::count(stops, *eos) > 0) return stops;
  if (stops.empty() || eos_is_given) {
    stops.push_back(*eos);
    return stops;
  }
  log::warning(
      "answers won't stop at the tokenizer's {}; if they should, add {} to eos_token_id in {}",
      tokenizer.token(*eos), *eos, sources.name());
  return stops;
}

void choose_lengths(GenerationSettings& settings, const InferOptions& options,
                    const Sources& sources, int64_t default_new_tokens) {
  // As in transformers, a count of new tokens replaces the one that includes the prompt.
  settings.max_new_tokens = sources.number("max_new_tokens", options.max_new_tokens, 0);
  settings.min_new_tokens = sources.number("min_new_tokens", options.min_new_tokens, -1);
  if (settings.min_new_tokens < 0) {
    settings.min_new_tokens = 0;
    settings.min_length = std::llround(sources.file_number("min_length", kLargest, true));
  }
  if (settings.max_new_tokens == 0) {
    settings.max_new_tokens = std::max(default_new_tokens, settings.min_new_tokens);
    const int64_t length = std::llround(sources.file_number("max_length", kLargest, true));
    if (length != 0 && length != kOldDefaultLength) settings.max_length = length;
  }
}

void choose_sampling(GenerationSettings& settings, const InferOptions& options,
                     const Sources& sources) {
  const bool is_implied = options.temperature || options.top_k || options.top_p;
  const bool wants_beams = options.num_beams && settings.num_beams > 1;
  const bool by_default = is_implied || (sources["do_sample"].as_integer() != 0 && !wants_beams);
  if (!options.do_sample.value_or(by_default)) return;
  settings.temperature = sources.number("temperature", options.temperature, settings.temperature);
  if (settings.temperature == 0) return;
  if (wants_beams) {
    throw InputError(
        "--num-beams and sampling don't go together; leave out --num-beams, or all of "
        "--do-sample, --temperature, --top-k and --top-p");
  }
  if (settings.num_beams > 1) {
    log::warning("{} sets num_beams, which sampling ignores", sources.name());
  }
  settings.do_sample = true;
  settings.num_beams = 1;
  settings.top_k = sources.number("top_k", options.top_k, settings.top_k);
  settings.top_p = sources.number("top_p", options.top_p, settings.top_p);
  settings.min_p = sources.file_number("min_p", 1, false);
  settings.seed = options.seed;
}

}  // namespace

fs::path generation_file(const ModelChoice& model) {
  for (const fs::path& folder : {model.adapter.value_or(model.folder), model.folder}) {
    if (fs::path file = folder / "generation_config.json"; fs::exists(file)) return file;
  }
  return model.folder / "config.json";
}

GenerationSettings choose_generation(const InferOptions& options, Steps step,
                                     const ModelChoice& model, const Tokenizer& tokenizer,
                                     int64_t default_new_tokens) {
  const Sources sources(generation_file(model));
  warn_of_unsupported(sources);
  GenerationSettings settings{
      .stop_tokens = choose_stop_tokens(sources, tokenizer, model.tokenizer.eos_token.has_value()),
      .suppress_tokens = sources.tokens("suppress_tokens"),
      .repetition_penalty = sources.number("repetition_penalty", options.repetition_penalty, 1),
      .no_repeat_ngram_size =
          sources.number("no_repeat_ngram_size", options.no_repeat_ngram_size, 0),
      .num_beams = sources.number("num_beams", options.num_beams, 1),
      .length_penalty = sources.number("length_penalty", options.length_penalty, 1)};
  choose_lengths(settings, options, sources, default_new_tokens);
  if (sources["early_stopping"].as_string() == "never") {
    settings.early_stopping = GenerationSettings::EarlyStopping::kNever;
  } else if (sources["early_stopping"].as_integer() != 0) {
    settings.early_stopping = GenerationSettings::EarlyStopping::kWhenFull;
  }
  if (step == kGenerate) {
    choose_sampling(settings, options, sources);
  } else if (sources["do_sample"].as_integer() != 0) {
    log::warning("{} sets do_sample, which evaluation ignores so that scores can be repeated",
                 sources.name());
  }
  return settings;
}

}  // namespace riata
