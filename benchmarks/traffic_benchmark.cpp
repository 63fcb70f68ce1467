// Counts the bytes that a block of Llama 3.1 8B moves outside its large matmuls and its
// attention, forward and backward in bf16, against the least that it could.
//
// The CUDA kernels run in the tests' emulation, compiled to report every load and store. A launch
// pays once for each sector that it reads and once for each that it writes, as under a perfect
// cache. LibTorch's operations and LoRA's thin matmuls pay for their operands.

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <cuda_runtime.h>
#include <fmt/format.h>

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "model/layers.h"
#include "ops/attention_kernels.h"
#include "ops/fast_paths.h"

namespace riata {
namespace {

constexpr int64_t kRows = 512;
constexpr int64_t kWidth = 4096;
constexpr int64_t kInner = 14336;
constexpr int64_t kKeys = 1024;
constexpr int64_t kRank = 16;
constexpr uintptr_t kSector = 32;

std::map<std::string, double> bytes;                   // by who moved them
std::array<std::unordered_set<uintptr_t>, 2> sectors;  // that this launch has read, and written
int open_operations = 0;

void end_launch() {
  for (auto& touched : sectors) {
    bytes["our kernels"] += static_cast<double>(kSector * std::exchange(touched, {}).size());
  }
}

void touch(uintptr_t address, bool writes) {
  // A thread's stack stands for its registers.
  const auto stack = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (address - stack > (64 << 10)) sectors.at(writes ? 1 : 0).insert(address / kSector);
}

double size_of(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() ? value.toTensor().nbytes() : 0;
  double sum = 0;
  if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) sum += size_of(element);
  }
  return sum;
}

struct Operands : at::ObserverContext {
  std::vector<c10::IValue> inputs;
};

std::unique_ptr<at::ObserverContext> begin_operation(const at::RecordFunction& operation) {
  ++open_operations;
  auto operands = std::make_unique<Operands>();
  operands->inputs.assign(operation.inputs().begin(), operation.inputs().end());
  return operands;
}

void end_operation(const at::RecordFunction& operation, at::ObserverContext* context) {
  const std::string_view name = operation.name();
  const std::vector<c10::IValue>& inputs = static_cast<Operands*>(context)->inputs;
  const c10::IValue& result = operation.outputs().at(0);
  const c10::IValue first = result.isList() ? result.toList().get(0) : result;
  const bool is_view = !name.ends_with('_') && first.isAliasOf(inputs.at(0));
  if (--open_operations > 0 || is_view || name == "aten::empty") return;
  double& moved = bytes["LibTorch's operations"] += size_of(result);
  for (size_t i = name == "aten::copy_" ? 1 : 0; i < inputs.size(); ++i)
    moved += size_of(inputs[i]);
}

void run_block(const std::optional<Lora>& lora) {
  const Model model = build_model(ModelConfig::of({{"model_type", "llama"},
                                                   {"num_hidden_layers", 1},
                                                   {"intermediate_size", kInner},
                                                   {"num_key_value_heads", kKeys / 128}}),
                                  lora);
  for (Weight* weight : model.units[1].weights) {
    weight->value = at::empty(weight->shape, at::kBFloat16);
    weight->grad = at::empty(weight->shape, at::kFloat);
  }
  const Sequences rows = make_sequences({kRows}, {0}, at::kCPU);
  const Value input{at::zeros({kRows, kWidth}, at::kBFloat16), Gradient::wanted_if(true)};
  Activations flow{&rows, input, {{at::zeros({kRows, 128})}}};
  const at::Tensor upstream = input.data.clone();
  Tape tape;
  Context context(&tape, 1);

  bytes.clear();
  const at::CallbackHandle counting =
      at::addThreadLocalCallback(at::RecordFunctionCallback(begin_operation, end_operation)
                                     .needsInputs(true)
                                     .needsOutputs(true));
  model.units[1].forward(context, {}, flow);
  flow.hidden.grad.add(upstream);
  tape.run_backward();
  at::removeCallback(counting);
}

// In elements a token, if each step between two matmuls read its inputs and wrote its outputs
// once.
int64_t least_elements(bool lora) {
  const int64_t norms = 2 * (4 + 4) * kWidth;  // each with the addition before it
  const int64_t rotation = 2 * 2 * (kWidth + kKeys);
  const int64_t activation = (3 + 5) * kInner;
  // LoRA reads an input in each pass and adds to its gradient, adds to an output and reads its.
  const int64_t inputs = 3 * kWidth + kInner;
  const int64_t outputs = 3 * kWidth + 2 * kKeys + 2 * kInner;
  return norms + rotation + activation + (lora ? 4 * inputs + 3 * outputs : 0);
}

void print_row(const char* name, const std::optional<Lora>& lora) {
  run_block(lora);
  fmt::print("| {} |", name);
  double all = 0;
  for (const char* mover : {"our kernels", "LibTorch's operations", "LoRA's matmuls"}) {
    fmt::print(" {:.0f} |", bytes[mover] / kRows / 1024);
    all += bytes[mover] / kRows;
  }
  const auto least = static_cast<double>(2 * least_elements(lora.has_value()));
  fmt::print(" {:.0f} | {:.0f} | {:.2f} |\n", all / 1024, least / 1024, all / least);
}

}  // namespace

// The linker sends these three here. No value matters, so the last two compute nothing.

cudaError_t real_run_grid(const cudaLaunchConfig_t&, const std::function<void()>&) asm(
    "__real__ZN9emulation8run_gridERK18cudaLaunchConfig_tRKSt8functionIFvvEE");
cudaError_t counted_grid(const cudaLaunchConfig_t&, const std::function<void()>&) asm(
    "__wrap__ZN9emulation8run_gridERK18cudaLaunchConfig_tRKSt8functionIFvvEE");
cudaError_t counted_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const cudaError_t result = real_run_grid(config, thread);
  end_launch();
  return result;
}

// NOLINTBEGIN(performance-unnecessary-value-param): as `multiply` is declared
void counted_matmul(at::Tensor, const at::Tensor&, const at::Tensor&, const at::Tensor&,
                    double) asm("__wrap__ZN5riata6matmulEN2at6TensorERKS1_S3_S3_d");
void counted_matmul(at::Tensor out, const at::Tensor& a, const at::Tensor& b,
                    const at::Tensor& start, double /*scale*/) {
  const bool is_thin = std::min({out.size(0), out.size(1), a.size(1)}) <= 3 * kRank;
  // A large matmul pays only for reading the sum that LoRA has begun.
  bytes["LoRA's matmuls"] +=
      size_of(start) + (is_thin ? size_of(out) + size_of(a) + size_of(b) : 0);
}
// NOLINTEND(performance-unnecessary-value-param)

AttentionResult free_attention(const AttentionCall&) asm(
    "__wrap__ZN5riata17blocked_attentionERKNS_13AttentionCallE");
AttentionResult free_attention(const AttentionCall& call) {
  const auto like = [](const at::Tensor& other) {
    return at::empty(other.sizes(), other.options());
  };
  return {like(call.inputs.queries), [like, in = call.inputs](const at::Tensor& /*out_grad*/) {
            return AttentionTensors{like(in.queries), like(in.keys), like(in.values)};
          }};
}

}  // namespace riata

// What -fsanitize=kernel-address makes the kernels call.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define RIATA_COUNT(size)                                                                          \
  extern "C" void __asan_load##size##_noabort(uintptr_t address) { riata::touch(address, false); } \
  extern "C" void __asan_store##size##_noabort(uintptr_t address) { riata::touch(address, true); }
RIATA_COUNT(1)
RIATA_COUNT(2)
RIATA_COUNT(4)
RIATA_COUNT(8)
RIATA_COUNT(16)
RIATA_COUNT(N)  // structs on the stack
extern "C" void __asan_handle_no_return() {}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main() {
  const c10::InferenceMode without_autograd;
  riata::take(riata::FastPath::kPacks, true);
  fmt::print(
      "| KiB a token | Our kernels | LibTorch's operations | LoRA's matmuls | All | The least | "
      "Ratio |\n|---|---|---|---|---|---|---|\n");
  riata::print_row("in full", std::nullopt);
  riata::print_row("LoRA on all layers",
                   riata::Lora{riata::kRank, 2 * riata::kRank, 0, {"all-linear"}});
  riata::print_row("LoRA with dropout",
                   riata::Lora{riata::kRank, 2 * riata::kRank, 0.05, {"all-linear"}});
}
