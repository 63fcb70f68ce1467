// Turns records into examples: tokenises them, marks their targets, and fits them to the length.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/corpus.h"
#include "data/example_rules.h"
#include "data/spool.h"
#include "data/token_columns.h"
#include "text/templates/chat_template.h"
#include "text/tokenizer.h"

namespace riata {

// What became of some records.
struct Tally {
  int64_t records = 0;
  int64_t split = 0;     // too long, so made into several examples
  int64_t cut = 0;       // too long, so shortened
  int64_t emptied = 0;   // too long, and dropped since no answer was left
  int64_t empty = 0;     // dropped, with no text or no answer to begin with
  int64_t judged = 0;    // with a label or a preference that isn't read
  int64_t ties = 0;      // pairs whose sides are the same
  int64_t unclosed = 0;  // chats whose last answer has no token that ends it
  std::array<int64_t, kChatPartNames.size()>
      lost{};  // chats that the template gave without that part

  Tally& operator+=(const Tally& other);
  // Over all ranks. Collective.
  [[nodiscard]] Tally summed(const World& world) const;
};

class ExampleMaker {
 public:
  // The chat template is read from `choice` when the first chat comes.
  ExampleMaker(const Tokenizer& tokenizer, TokenizerChoice choice, const RecordLayout& layout,
               ExampleRules rules, Spool& spool,
               std::function<void(const std::string&)> note_label = {});

  // Throws BadRecord, with nothing added, if the record doesn't suit the task.
  void add(const Record& record);
  [[nodiscard]] const Tally& tally() const { return tally_; }

 private:
  void add_text(const Record& record, bool with_target);
  void add_passage(const Record& record);
  void add_document();
  void add_answer(const Record& record);
  void add_translation(const Record& record);
  void add_chat(const Record& record);
  void add_judged(const Record& record);
  ChatTemplate& chat_template();
  // The tokens of an answer in ids_, and whether a special one ends them.
  [[nodiscard]] std::pair<Range, bool> close_answer(Range tokens, bool may_extend) const;
  void add_tokens(TokenRow row);
  // Keeps the first max_length of ids_ and flags_.
  void add_head(std::string_view reference, bool is_cut);

  // Whether a text, whose ids are ids_, spells out its own end.
  [[nodiscard]] bool is_closed(std::string_view text) const;

  const Tokenizer& tokenizer_;
  TokenizerChoice choice_;
  const RecordLayout& layout_;
  ExampleRules rules_;
  Spool& spool_;
  std::function<void(const std::string&)> note_label_;
  std::vector<int32_t> closing_;  // what follows a text: its suffix, and EOS if that has none
  std::optional<ChatTemplate> chat_template_;
  Tally tally_;
  // Reused from one record to the next.
  FilledText text_;
  std::vector<int32_t> ids_;
  std::vector<uint8_t> flags_;
};

}  // namespace riata
