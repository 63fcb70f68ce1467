// The input is a pickle.
#include "base/error.h"
#include "store/torch/pickle.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace riata;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    const Pickle pickle(input);
    if (pickle.size() > size) __builtin_trap();
    for (const auto& [key, value] : pickle.root().as_dict()) {
      if (value->find(key->text) == nullptr) static_cast<void>(value->as_shape());
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
