#include "data/corpus.h"

#include <chrono>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"

namespace riata {

std::string Corpus::fingerprint() const {
  uint64_t own = 0;
  world_.together([&] { own = hash_contents(files_, {world_.rank(), world_.size()}); });
  uint64_t sum = 0;
  for (const int64_t part : world_.all_gather(static_cast<int64_t>(own))) {
    sum += static_cast<uint64_t>(part);
  }
  return to_hex(sum);
}

int64_t Corpus::read(const std::vector<ReadOptions>& options,
                     const std::function<void(const Record&)>& use) const {
  // The ranks meet by the clock, so none waits for another, and an error soon stops them all.
  constexpr std::chrono::seconds kRound{5};
  RecordReader reader(files_, {world_.rank(), world_.size()}, options);
  const auto start = Clock::now();
  for (bool has_more = true;;) {
    world_.together([&] {
      for (const auto end = Clock::now() + kRound; has_more && Clock::now() < end;) {
        has_more = reader.read_next(use);
      }
    });
    if (!world_.any(has_more)) break;
    const auto done = static_cast<double>(world_.sum(static_cast<int64_t>(reader.bytes_read())));
    const auto total = static_cast<double>(total_bytes(files_));
    const double seconds = seconds_since(start);
    log::info("read {:.0f}% of {}, {} left", 100 * done / total, log::bytes(total),
              done > 0 ? log::duration(seconds * (total - done) / done) : "some time");
  }
  const int64_t skipped = world_.sum(reader.skipped());
  if (skipped > 0) {
    const auto first = world_.min(reader.skipped() > 0 ? world_.rank() : world_.size());
    log::loss("skipped {} bad record{}; the first is {}", log::count(skipped),
              skipped == 1 ? "" : "s",
              world_.broadcast(reader.first_skipped(), static_cast<int>(first)));
  }
  return skipped;
}

void for_each_text(const Corpus& corpus, const DataOptions& options,
                   const std::function<void(std::string_view)>& use) {
  using Form = RecordLayout::Form;
  const std::vector<RecordLayout> layouts = RecordLayout::of_sources(options);
  corpus.read(RecordLayout::reading(layouts, Task::kCausal, /*joins=*/true),
              [&](const Record& record) {
                const RecordLayout& layout = layouts[record.source];
                const Form form = layout.form_of(record);
                if (form == Form::kChat) {
                  const Datum messages = layout.chat(record).messages;
                  for (const Datum& message : messages.items()) use(text_of(message["content"]));
                  return;
                }
                FilledText source;
                FilledText target;
                layout.fill_source(record, source);
                if (form == Form::kPair) layout.fill_target(record, target);
                use(source.text);
                if (form == Form::kPair) use(target.text);
              });
}

}  // namespace riata
