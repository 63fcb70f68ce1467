#include "ops/dry_run.h"

#include <ATen/ops/empty.h>
#include <c10/core/Allocator.h>
#include <torch/library.h>

namespace riata {
namespace {

class CountingAllocator final : public c10::Allocator {
 public:
  CountingAllocator() { c10::SetAllocator(at::kMeta, this, /*priority=*/1); }

  // A null address would make data_ptr throw. Nothing reads this one.
  c10::DataPtr allocate(size_t bytes) override {
    run.bytes.add(static_cast<int64_t>(bytes));
    return {this, new int64_t(static_cast<int64_t>(bytes)), release, at::kMeta};
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*count*/) const override {}

  DryRun run;

 private:
  static void release(void* bytes) {
    dry_run().bytes.add(-*std::unique_ptr<int64_t>(static_cast<int64_t*>(bytes)));
  }
};

// LibTorch has these only in Python.
TORCH_LIBRARY_IMPL(aten, Meta, library) {
  library.impl("index_select", [](const at::Tensor& self, int64_t dim, const at::Tensor& index) {
    std::vector<int64_t> shape = self.sizes().vec();
    shape.at(dim) = index.numel();
    return at::empty(shape, self.options());
  });
  library.impl("embedding_bag",
               [](const at::Tensor& rows, const at::Tensor&, const at::Tensor& offsets, bool,
                  int64_t, bool, const std::optional<at::Tensor>&, bool) {
                 return std::tuple(at::empty({offsets.numel(), rows.size(1)}, rows.options()),
                                   at::Tensor(), at::Tensor(), at::Tensor());
               });
  library.impl("flip", [](const at::Tensor& self, at::IntArrayRef) {
    return at::empty(self.sizes(), self.options());
  });
  library.impl("linalg_solve_triangular",
               [](const at::Tensor&, const at::Tensor& sides, bool, bool, bool) {
                 return at::empty(sides.sizes(), sides.options());
               });
  library.impl(
      "masked_fill_.Scalar",
      [](at::Tensor& self, const at::Tensor&, const at::Scalar&) -> at::Tensor& { return self; });
}

}  // namespace

DryRun& dry_run() {
  static CountingAllocator allocator;
  return allocator.run;
}

Flops& flops() {
  thread_local Flops so_far;
  return so_far;
}

}  // namespace riata
