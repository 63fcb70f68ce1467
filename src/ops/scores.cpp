#include "ops/scores.h"

#include <ATen/ops/zeros.h>

#include "comm/collectives.h"

namespace riata {

at::Tensor judge_rows(const Context& context, const at::Tensor& values, const Judge& judge) {
  if (!judge.slopes) return at::zeros(values.sizes(), values.options().dtype(at::kFloat));
  const int64_t width = values.numel() / values.size(0);
  const auto for_each_value = [&](const auto& use) {
    for (int64_t row = 0; row < std::ssize(judge.groups); ++row) {
      for (int64_t i = 0; judge.groups[row] >= 0 && i < width; ++i)
        use(row * width + i, judge.groups[row] * width + i);
    }
  };
  const at::Tensor on_host = values.to(at::kCPU, at::kDouble).contiguous();
  at::Tensor scores = at::zeros({judge.count * width}, at::kDouble);
  for_each_value([from = on_host.const_data_ptr<double>(), to = scores.data_ptr<double>()](
                     int64_t value, int64_t score) { to[score] += from[value]; });
  if (const RowSplit& split = context.shared().split; split.parts > 1) {
    scores = scores.to(values.device());
    split.ranks->all_reduce(scores).wait();
    split.ranks->synchronize();
    scores = scores.cpu();
  }
  std::vector<double> slopes(scores.numel());
  judge.slopes({scores.const_data_ptr<double>(), slopes.size()}, slopes);
  std::vector<float> by_value(values.numel());
  for_each_value(
      [&](int64_t value, int64_t score) { by_value[value] = static_cast<float>(slopes[score]); });
  return upload(host_tensor(by_value, values.device()), values.device()).view(values.sizes());
}

}  // namespace riata
