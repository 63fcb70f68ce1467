#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenization/spec.h"

namespace riata::tokenization {

// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  // Appends the rewritten text to its second argument.
  using Step = std::function<void(std::string_view, std::string&)>;

  explicit Normalizer(const Spec& spec);
  // The result lasts until the next call.
  std::string_view operator()(std::string_view text);

 private:
  std::vector<Step> steps_;
  std::array<std::string, 2> buffers_;
};

}  // namespace riata::tokenization
