#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/tokenization/spec.h"

namespace riata::tokenization {

// The "decoder" of a tokenizer.json, which turns tokens back into text.
class Decoder {
 public:
  using Tokens = std::vector<std::string>;
  using Step = std::function<void(Tokens&)>;

  explicit Decoder(const Spec& spec);
  std::string operator()(Tokens tokens) const;

 private:
  std::vector<Step> steps_;
  std::string separator_;
};

}  // namespace riata::tokenization
