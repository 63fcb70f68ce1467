// The models, which turn one word into ids.
#pragma once

#include <array>

#include "text/tokenization/spec.h"
#include "text/tokenization/stage.h"
#include "text/tokenization/tables.h"

namespace riata::tokenization {

struct Model {
  StagePtr stage;
  // No token reaches from another character into a kSpaceMarker. Llama 2 hands its model whole
  // texts; cutting them there gives the same ids, from words short enough to cache.
  bool words_start_at_markers = false;
};

// Each of these fills `vocabulary`, which must outlive the model.
Model make_model(const Spec& model, Vocabulary& vocabulary);
Model make_bpe(const Spec& model, Vocabulary& vocabulary);

// Spells text that the vocabulary lacks with the tokens <0x00> to <0xFF>.
class ByteFallback {
 public:
  ByteFallback(const Spec& model, const Vocabulary& vocabulary);
  // Appends nothing and returns false if the model has no such fallback, or lacks one of the bytes.
  bool spell(std::string_view text, Ids& ids) const;

 private:
  std::array<int32_t, 256> ids_{};
};

// The id of the model's "unk_token".
int32_t unknown_id(const Spec& model, const Vocabulary& vocabulary);

}  // namespace riata::tokenization
