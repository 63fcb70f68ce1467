#include "check/check.h"

#include <c10/core/InferenceMode.h>
#include <torch/version.h>

#include "base/error.h"
#include "base/log.h"
#include "comm/backends.h"
#include "ops/device.h"
#include "ops/gpu.h"

namespace riata {
namespace {

// Markdown's mark for text that is kept as it is.
constexpr std::string_view kFence = "```";

void describe_gpus([[maybe_unused]] const World& world, [[maybe_unused]] at::Device device) {
  if constexpr (kWithCuda) {
    if (!device.is_cuda()) return;
    log::info("{}, NCCL {}", gpu::versions(), nccl_version());
    print_by_node(world, [&] {
      const Card card = gpu::card();
      return fmt::format("{}, sm_{}{}, {} free, at most {:.0f} TFLOP/s and {:.0f} GB/s, {}",
                         card.name, card.major, card.minor, log::bytes(free_gpu_memory(device)),
                         card.sixteen_bit_flops() / 1e12, card.memory_rate() / 1e9,
                         card.has_nvlink ? "NVLink" : "no NVLink");
    });
  }
}

}  // namespace

void check(const CheckOptions& options, const World& world) {
  prepare_cpu(world.local_size(), /*poison=*/false);
  const c10::InferenceMode without_autograd;
  log::info("for a bug report, copy this block:\n{}\nRiata {}, LibTorch {}, {}", kFence,
            RIATA_VERSION, TORCH_VERSION, kWithCuda ? "with CUDA" : "without CUDA");
  describe_nodes(world);
  const at::Device device = choose_device(options.comm, world);
  prepare_gpu(device, /*tf32=*/false);
  describe_gpus(world, device);
  check_all_reduce(options, world, device);
  check_disks(options, world);
  const bool agrees = check_arithmetic(options, world, device);
  log::write_info(kFence);
  if (!agrees) {
    throw Error(
        "results differ from the CPU's where marked WRONG; try --kernels plain, and report it");
  }
  log::info("the check passed");
}

}  // namespace riata
