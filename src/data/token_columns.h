// Records that are tokenised already, as datasets and TRL save them.
#pragma once

#include <cstdint>
#include <vector>

#include "data/dataset.h"
#include "text/templates/datum.h"

namespace riata {

inline constexpr int32_t kNoLabel = -100;

// One example, without padding. But for seq2seq, a label is its token or kNoLabel.
struct TokenRow {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
};

// Whether the record says which of its tokens are answers.
bool marks_answers(const Datum& record);

// A record that packs several examples gives a row for each. Throws BadRecord.
std::vector<TokenRow> read_token_rows(const Datum& record, Task task, int32_t vocab_size);

}  // namespace riata
