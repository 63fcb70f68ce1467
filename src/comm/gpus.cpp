#include "comm/gpus.h"

#include <dlfcn.h>

namespace riata {

// Unlike a look in /dev, asking the driver respects CUDA_VISIBLE_DEVICES and Slurm's cgroups.
int count_visible_gpus() {
  // Never closed: cuInit starts threads that run the library's code.
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (kDriver == nullptr) return 0;
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(kDriver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(kDriver, "cuDeviceGetCount"));
  int count = 0;
  if (init == nullptr || get_count == nullptr || init(0) != 0 || get_count(&count) != 0) return 0;
  return count;
}

}  // namespace riata
