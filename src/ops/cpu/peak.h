#pragma once

namespace riata {

// The fp32 operations that one core does in a second, when nothing holds it up. Takes about a
// millisecond.
double measure_core_flops();

}  // namespace riata
