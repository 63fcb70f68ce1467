// DoRA: LoRA gives each output's weights their direction, and a trained magnitude their length.
#pragma once

#include "ops/linear.h"

namespace riata {

struct Dora {
  Linear layer;  // frozen
  Parameter* a;
  LoraOutput output;
  Parameter* magnitude;
  double scale;
};

// As add_lora, for one module. `input` is what A has met to give `narrow`; unless `is_dropped`, the
// layer has met the same to give `base`. As in PEFT, no gradient goes through the norm.
Value add_dora(const Context& context, const Value& base, const Value& input, bool is_dropped,
               const Value& narrow, const Dora& dora);

}  // namespace riata
