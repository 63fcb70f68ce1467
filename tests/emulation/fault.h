// The faults that tests ask of the emulation, through EMULATED_FAULT. With EMULATED_FAULT_RANK,
// only that rank has it.
//
//   barrier-0, barrier-1      the kernels lose that __syncthreads
//   alignment                 kernels take packs whether or not their tensors suit them
//   wrong-packs, failed-packs the packed activation computes nothing, or fails to launch
//   input-event, output-event the transfers' stream, or the caller's, skips its waits
//   nccl-0, nccl-1            that communicator, in the order of their making, fails in a transfer
//   nccl-0-held, nccl-1-held  and the host is then held up, as by a full queue of launches
#pragma once

#include <string>

#include "base/places.h"

namespace emulation {

inline const std::string& fault() {
  static const std::string name = [] {
    const auto rank = riata::environment_variable("EMULATED_FAULT_RANK");
    const bool is_spared = rank && rank != riata::environment_variable("PMIX_RANK");
    return is_spared ? "" : riata::environment_variable("EMULATED_FAULT").value_or("");
  }();
  return name;
}

}  // namespace emulation
