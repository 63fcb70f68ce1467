// The input is a chat template.
#include <cstdlib>

#include "text/templates/jinja.h"
#include "text/utf8.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace riata;
  static const Datum variables = from_json(R"({"messages": [{"role": "user", "content": " é\n"},
      {"role": "assistant", "content": null, "calls": [{"n": -9223372036854775808, "x": 1.5}]}]})");
  try {
    const jinja::Template parsed({reinterpret_cast<const char*>(data), size}, "template");
    const jinja::Output output = parsed.render(variables);
    if (find_invalid_utf8(output.text) != std::string::npos) std::abort();
    for (const jinja::Pass& pass : output.passes) {
      if (pass.bytes.begin > pass.bytes.end || pass.bytes.end > output.text.size()) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
