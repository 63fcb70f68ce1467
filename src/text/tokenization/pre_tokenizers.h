#pragma once

#include "text/tokenization/models.h"
#include "text/tokenization/spec.h"
#include "text/tokenization/stage.h"

namespace riata::tokenization {

// The whole chain from normalised text to ids: the "pre_tokenizer", a word cache and the model.
StagePtr make_chain(const Spec& pre_tokenizer, Model model);

// Whether a Metaspace pre-tokeniser or decoder puts its marker before the text.
enum class Prepend : uint8_t { kAlways, kFirst, kNever };
Prepend prepend_scheme(const Spec& metaspace);

}  // namespace riata::tokenization
