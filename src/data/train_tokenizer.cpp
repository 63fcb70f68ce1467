#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/log.h"
#include "cluster/folder_lock.h"
#include "data/corpus.h"
#include "data/options.h"
#include "data/splits.h"
#include "options/provenance.h"
#include "options/run_record.h"
#include "text/bpe_trainer.h"
#include "text/tokenizer.h"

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

Settings settings_for(const DataOptions& options, const std::string& fingerprint) {
  Settings settings = options.result_settings(kTokenizer);
  settings["the content of train_file"] = fingerprint;
  return settings;
}

bool can_be_loaded(const fs::path& folder) {
  try {
    static_cast<void>(Tokenizer(folder));
    return fs::exists(folder / "tokenizer_config.json");
  } catch (const InputError&) {
    return false;
  }
}

Comparison judge_tokenizer(const DataOptions& options, const Settings& settings) {
  const fs::path folder = options.tokenizer_folder();
  if (!fs::exists(folder) || fs::is_empty(folder)) return {};
  Output output{.made_from = recorded_settings(folder), .is_whole = can_be_loaded(folder)};
  if (!output.made_from) {
    output.claim = folder.string() + " was not made by this riata-tokenizer";
    output.way_out =
        fmt::format("Use it with --tokenizer {} in place of --vocab-size", folder.string());
  } else if (holds_run(options.run_dir())) {
    output.claim = options.run_dir().string() +
                   " holds checkpoints or a model trained with its tokenizer, which would change";
    output.way_out = "Give another --run-dir";
  }
  return judge(output, settings, options.overwrite);
}

// The sum is on rank 0. It takes one rank's words at a time, so memory doesn't grow with the ranks.
WordCounts count_words(const Corpus& corpus, const DataOptions& options, const World& world) {
  WordCounts words;
  for_each_text(corpus, options, [&](std::string_view text) { words.add_text(text); });
  for (int from = 1; from < world.size(); ++from) {
    const std::string packed = world.broadcast(world.rank() == from ? words.pack() : "", from);
    if (world.is_root()) words.add_packed(packed);
  }
  return words;
}

void train_and_save(const DataOptions& options, const WordCounts& words, const Settings& settings) {
  if (words.size() == 0) throw InputError("--train-file holds no text to train a tokenizer on");
  const int64_t wanted = options.vocab_size.value();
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
            folder.string(), log::count(size), log::bytes(bpe.text_bytes),
            static_cast<double>(bpe.text_bytes) / static_cast<double>(bpe.text_tokens));
}

}  // namespace

bool tokenizer_is_up_to_date(const DataOptions& options) {
  if (!fs::exists(options.tokenizer_folder())) return false;
  const std::string fingerprint = to_hex(hash_contents(find_inputs(options).train, {}));
  return judge_tokenizer(options, settings_for(options, fingerprint)).verdict == Verdict::kUpToDate;
}

void train_tokenizer(const DataOptions& options, const World& world) {
  if (!options.vocab_size) {
    throw InputError("--vocab-size is needed: the number of tokens to learn, such as 32000");
  }
  if (options.train_file.empty()) throw InputError("--train-file is needed: the text to read");
  const Corpus corpus(find_inputs(options, world).train, world);
  const auto lock = lock_folder(options.run_dir(), world);
  const Settings settings = settings_for(options, corpus.fingerprint());
  Comparison found;
  world.on_root([&] { found = judge_tokenizer(options, settings); });
  if (world.any(found.verdict == Verdict::kUpToDate)) {
    log::info("{} is up to date", options.tokenizer_folder().string());
    return;
  }
  if (!found.changes.empty()) {
    log::info("making {} again: {}", options.tokenizer_folder().string(), found.changes);
  }
  const WordCounts words = count_words(corpus, options, world);
  world.on_root([&] { train_and_save(options, words, settings); });
}

}  // namespace riata
