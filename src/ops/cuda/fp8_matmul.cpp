// cuBLASLt's FP8 matmul. LibTorch's _scaled_mm can't add to its output.

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAStream.h>
#include <cublasLt.h>

#include <memory>

#include "base/error.h"
#include "ops/fp8.h"
#include "ops/gpu.h"

namespace riata::gpu {
namespace {

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error("an FP8 matmul failed: {}; try --precision bf16", cublasLtGetStatusString(status));
}

// A destructor can't report a failure.
struct Destroy {
  void operator()(cublasLtMatmulDesc_t handle) const { cublasLtMatmulDescDestroy(handle); }
  void operator()(cublasLtMatrixLayout_t handle) const { cublasLtMatrixLayoutDestroy(handle); }
  void operator()(cublasLtMatmulPreference_t handle) const {
    cublasLtMatmulPreferenceDestroy(handle);
  }
};

template <typename Opaque, typename... Parameters, typename... Arguments>
std::unique_ptr<Opaque, Destroy> make(cublasStatus_t (*create)(Opaque**, Parameters...),
                                      Arguments... arguments) {
  Opaque* handle = nullptr;
  check(create(&handle, arguments...));
  return std::unique_ptr<Opaque, Destroy>(handle);
}

// cuBLAS reads by columns, so to it each matrix is its transpose.
auto layout_of(const at::Tensor& matrix) {
  const at::ScalarType type = matrix.scalar_type();
  const cudaDataType wide = type == at::kFloat ? CUDA_R_32F : CUDA_R_16BF;
  const cudaDataType narrow = type == at::kFloat8_e5m2 ? CUDA_R_8F_E5M2 : CUDA_R_8F_E4M3;
  return make(cublasLtMatrixLayoutCreate, matrix.element_size() == 1 ? narrow : wide,
              matrix.size(1), matrix.size(0), matrix.stride(0));
}

}  // namespace

void fp8_matmul(const at::Tensor& out, const Fp8Matrix& a, const Fp8Matrix& b,
                const at::Tensor& start, const at::Tensor& workspace) {
  const auto operation = make(cublasLtMatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto value) {
    check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof value));
  };
  // So it computes out^T = b a^T, whose first factor is b.
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b.scale.const_data_ptr());
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a.scale.const_data_ptr());
  const bool accumulates = start.is_same(out);
  if (start.defined() && !accumulates) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, start.const_data_ptr());
  }
  const auto first = layout_of(b.data);
  const auto second = layout_of(a.data);
  const auto result = layout_of(out);

  const auto preference = make(cublasLtMatmulPreferenceCreate);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof value));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace.nbytes()});
  // A gradient lies inside a flat buffer, where the usual 256 bytes aren't assured.
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{16});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{16});
  cublasLtHandle_t library = at::cuda::getCurrentCUDABlasLtHandle();
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(library, operation.get(), first.get(), second.get(),
                                       result.get(), result.get(), preference.get(), 1, &best,
                                       &found));
  if (found == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);

  const float alpha = 1;
  const float beta = accumulates ? 1 : 0;
  check(cublasLtMatmul(library, operation.get(), &alpha, b.data.const_data_ptr(), first.get(),
                       a.data.const_data_ptr(), second.get(), &beta, out.const_data_ptr(),
                       result.get(), out.data_ptr(), result.get(), &best.algo, workspace.data_ptr(),
                       workspace.nbytes(), c10::cuda::getCurrentCUDAStream()));
}

}  // namespace riata::gpu
