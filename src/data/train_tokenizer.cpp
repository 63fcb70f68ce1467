#include "data/train_tokenizer.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "data/corpus.h"
#include "data/preprocess.h"
#include "text/bpe_trainer.h"

namespace riata {
namespace {

// Records what the tokenizer beside it was made from.
constexpr const char* kRecordName = "riata_tokenizer.json";
constexpr int kRecordVersion = 1;

// Nothing unless this release can tell that riata-tokenizer made the folder.
std::optional<Settings> recorded_settings(const fs::path& folder) {
  if (!fs::exists(folder / kRecordName)) return std::nullopt;
  const Json record = Json::parse(read_file(folder / kRecordName), nullptr, false);
  try {
    if (record.at("version") != kRecordVersion) return std::nullopt;
    return record.at("settings").get<Settings>();
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

// Throws if training would replace something that the user may still need.
bool needs_training(const Options& options, const Settings& settings) {
  const fs::path folder = options.tokenizer_folder();
  if (!fs::exists(folder) || fs::is_empty(folder)) return true;
  const std::optional<Settings> before = recorded_settings(folder);
  if (!before) {
    if (options.flag("overwrite")) return true;
    throw InputError(
        "{0} was not made by this riata-tokenizer; use it with --tokenizer {0} in place of "
        "--vocab-size, or replace it with --overwrite",
        folder.string());
  }
  const std::string changes = describe_changes(*before, settings);
  if (changes.empty()) {
    return !fs::exists(folder / "tokenizer.json") || !fs::exists(folder / "tokenizer_config.json");
  }
  if (holds_checkpoints(options.run_dir()) && !options.flag("overwrite")) {
    throw InputError(
        "{} holds checkpoints that were trained with its tokenizer, which would change: {}. Give "
        "another --run-dir, or start again with --overwrite",
        options.run_dir().string(), changes);
  }
  log::info("making {} again: {}", folder.string(), changes);
  return true;
}

// The sum is on rank 0. It takes one rank's words at a time, so memory doesn't grow with the ranks.
WordCounts count_words(const Options& options, const World& world) {
  WordCounts words;
  for_each_text(options, world, [&](std::string_view text) { words.add_text(text); });
  for (int from = 1; from < world.size(); ++from) {
    const std::string packed = world.broadcast(world.rank() == from ? words.pack() : "", from);
    if (world.is_root()) words.add_packed(packed);
  }
  return words;
}

void train_and_save(const Options& options, const WordCounts& words, const Settings& settings) {
  if (words.size() == 0) throw InputError("--train-file holds no text to train a tokenizer on");
  const int64_t wanted = options.integer("vocab_size");
  log::info("learning {} tokens from {} different words", log::count(wanted),
            log::count(words.size()));
  const TrainedBpe bpe = train_bpe(words, static_cast<int32_t>(wanted));
  const int64_t size = std::ssize(bpe.tokens);
  if (size < wanted) {
    log::warning("every word is one token at a size of {}, short of --vocab-size; give more text",
                 log::count(size));
  }

  const fs::path folder = options.tokenizer_folder();
  const fs::path partial = partial_path(folder);
  fs::remove_all(partial);
  fs::create_directories(partial);
  save_tokenizer(bpe, partial);
  write_json(partial / kRecordName, {{"version", kRecordVersion}, {"settings", settings}});
  publish(partial, folder);
  log::info("wrote {}: {} tokens, which cover its {} of text at {:.2f} bytes a token",
            folder.string(), log::count(size), log::bytes(static_cast<double>(bpe.text_bytes)),
            static_cast<double>(bpe.text_bytes) / static_cast<double>(bpe.text_tokens));
}

}  // namespace

void train_tokenizer(const Options& options, const World& world) {
  if (!options.given("vocab_size")) {
    throw InputError("--vocab-size is needed: the number of tokens to learn, such as 32000");
  }
  Settings settings = options.result_settings(kTokenizer);
  settings["the content of train_file"] = corpus_fingerprint(options, world);
  bool needed = false;
  world.on_root([&] { needed = needs_training(options, settings); });
  if (!world.any(needed)) {
    log::info("{} is up to date", options.tokenizer_folder().string());
    return;
  }
  const WordCounts words = count_words(options, world);
  world.on_root([&] { train_and_save(options, words, settings); });
}

}  // namespace riata
