#include <cstddef>

namespace emulation {

// Without the arena, each tensor is an allocation whose bounds AddressSanitizer knows.
void install_arena(size_t capacity, bool poison) asm("__wrap__ZN5riata13install_arenaEmb");
void install_arena(size_t /*capacity*/, bool /*poison*/) {}

// LibTorch keeps much until the process ends. Fresh memory is NaN, as the arena's poison is.
const char* sanitizer_options() asm("__asan_default_options");
const char* sanitizer_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0:malloc_fill_byte=255:"
         "max_malloc_fill_size=1000000000";
}

}  // namespace emulation
