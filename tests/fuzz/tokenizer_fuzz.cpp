// The input is a tokenizer.json on one line, and then the text to encode.
#include <cstdlib>

#include "base/error.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace riata {
namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

void exercise(std::string_view json, std::string_view bytes) {
  const Tokenizer tokenizer(json, "tokenizer.json");
  const std::string text = replace_invalid_utf8(bytes);
  std::vector<int32_t> ids;
  tokenizer.encode(text, SpecialTokens::kWith, ids);
  for (const int32_t id : ids) require(id >= 0 && id < tokenizer.vocab_size());

  std::vector<int32_t> cached;
  tokenizer.encode(text, SpecialTokens::kWith, cached);
  require(cached == ids);

  ids.insert(ids.end(), bytes.begin(), bytes.end());
  require(find_invalid_utf8(tokenizer.decode(ids, SpecialTokens::kWith)) == std::string::npos);
}

}  // namespace
}  // namespace riata

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string_view json = input.substr(0, input.find('\n'));
  try {
    riata::exercise(json, input.substr(json.size()));
  } catch (const riata::InputError&) {
    return 0;
  }
  return 0;
}
