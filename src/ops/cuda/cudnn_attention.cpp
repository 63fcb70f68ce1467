// cuDNN's attention on examples that lie end to end. A graph takes long to build and has fixed
// sizes, so sizes are rounded up to buckets, and empty examples fill the rest.

#ifdef RIATA_WITH_CUDNN

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAStream.h>
#include <cudnn_frontend.h>

#include <array>
#include <map>
#include <memory>

#include "base/error.h"
#include "ops/attention_kernels.h"

namespace riata {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;
using Addresses = std::unordered_map<int64_t, void*>;

// The kinds of row. Each has a list of where the examples start, which counts elements.
enum Row : uint8_t { kProjected, kOfHeads, kOfKeyHeads, kOfLogSums, kRowKinds };
// The graphs' names for their tensors. The lists of starts follow, in the order of Row.
enum Id : uint8_t {
  kQueries = 1,
  kKeys,
  kValues,
  kOut,
  kLogSums,
  kOutGrad,
  kQueryGrad,
  kKeyGrad,
  kValueGrad,
  kScale,
  kLengths,
  kStarts,
};
int64_t starts_of(Row row) { return int64_t{kStarts} + row; }

struct Bucket {
  int64_t examples, longest;
  int64_t backward_rows;  // 0 for the forward pass, whose graph doesn't depend on them
  int64_t heads, key_heads, head_size, projected;
  bool causal, bf16;

  auto operator<=>(const Bucket&) const = default;
  [[nodiscard]] std::array<int64_t, kRowKinds> row_sizes() const {
    return {projected, heads * head_size, key_heads * head_size, heads};
  }
};

[[noreturn]] void fail(std::string_view cause) {
  throw Error("cuDNN's attention failed: {}; --kernels plain does without it", cause);
}
void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail(cudnnGetErrorString(status));
}
void check(fe::error_t status) {
  if (status.is_bad()) fail(status.get_message());
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const Bucket& bucket) : bucket_(bucket) {
    graph_->set_io_data_type(bucket.bf16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  std::unique_ptr<fe::graph::Graph> build(cudnnHandle_t handle) && {
    const Node queries = input(kQueries, kProjected, bucket_.heads);
    const Node keys = input(kKeys, kProjected, bucket_.key_heads);
    const Node values = input(kValues, kProjected, bucket_.key_heads);
    if (bucket_.backward_rows == 0) {
      const auto [out, log_sums] = graph_->sdpa(
          queries, keys, values, settings<fe::graph::SDPA_attributes>().set_generate_stats(true));
      describe(out, kOut, kOfHeads, bucket_.heads)->set_output(true);
      describe(log_sums, kLogSums, kOfLogSums, bucket_.heads)->set_output(true);
    } else {
      const auto [of_queries, of_keys, of_values] = graph_->sdpa_backward(
          queries, keys, values, input(kOut, kOfHeads, bucket_.heads),
          input(kOutGrad, kOfHeads, bucket_.heads), input(kLogSums, kOfLogSums, bucket_.heads),
          settings<fe::graph::SDPA_backward_attributes>()
              .set_max_total_seq_len_q(bucket_.backward_rows)
              .set_max_total_seq_len_kv(bucket_.backward_rows));
      // Not side by side, since the fp32 workspace takes on these strides, times the group.
      describe(of_queries, kQueryGrad, kOfHeads, bucket_.heads)->set_output(true);
      describe(of_keys, kKeyGrad, kOfKeyHeads, bucket_.key_heads)->set_output(true);
      describe(of_values, kValueGrad, kOfKeyHeads, bucket_.key_heads)->set_output(true);
    }
    check(graph_->build(handle, {fe::HeurMode_t::A}));
    return std::move(graph_);
  }

 private:
  Node list(int64_t id, int64_t count, fe::DataType_t type) {
    return graph_->tensor(fe::graph::Tensor_attributes()
                              .set_uid(id)
                              .set_dim({count, 1, 1, 1})
                              .set_stride({1, 1, 1, 1})
                              .set_data_type(type));
  }

  Node describe(Node node, Id id, Row row, int64_t heads) {
    Node& starts = starts_.at(row);
    if (!starts) starts = list(starts_of(row), bucket_.examples + 1, fe::DataType_t::INT64);
    const int64_t size = row == kOfLogSums ? 1 : bucket_.head_size;
    const int64_t stride = bucket_.row_sizes().at(row);
    node->set_uid(id)
        .set_dim({bucket_.examples, heads, bucket_.longest, size})
        .set_stride({bucket_.longest * stride, size, stride, 1})
        .set_ragged_offset(starts);
    if (row == kOfLogSums) node->set_data_type(fe::DataType_t::FLOAT);
    return node;
  }

  Node input(Id id, Row row, int64_t heads) {
    return describe(graph_->tensor(fe::graph::Tensor_attributes()), id, row, heads);
  }

  template <typename Settings>
  Settings settings() {
    const Node lengths = list(kLengths, bucket_.examples, fe::DataType_t::INT32);
    const Node scale = list(kScale, 1, fe::DataType_t::FLOAT);
    scale->set_is_pass_by_value(true);
    return Settings()
        .set_attn_scale(scale)
        .set_causal_mask(bucket_.causal)
        .set_padding_mask(true)
        .set_seq_len_q(lengths)
        .set_seq_len_kv(lengths);
  }

  Bucket bucket_;
  std::unique_ptr<fe::graph::Graph> graph_ = std::make_unique<fe::graph::Graph>();
  std::array<Node, kRowKinds> starts_;
};

class Graphs {
 public:
  // Never destroyed, since CUDA may have shut down before statics are.
  static Graphs& of_this_process() {
    static Graphs& graphs = *new Graphs;
    return graphs;
  }

  void run(const Bucket& bucket, Addresses addresses, float scale, at::Device device) {
    check(cudnnSetStream(handle_.get(), c10::cuda::getCurrentCUDAStream()));
    std::unique_ptr<fe::graph::Graph>& graph = graphs_[bucket];
    if (!graph) graph = GraphBuilder(bucket).build(handle_.get());
    int64_t bytes = 0;
    check(graph->get_workspace_size(bytes));
    const at::Tensor workspace = at::empty({bytes + 1}, at::device(device).dtype(at::kByte));
    addresses[kScale] = &scale;
    check(graph->execute(handle_.get(), addresses, workspace.data_ptr()));
  }

 private:
  Graphs() {
    cudnnHandle_t created = nullptr;
    check(cudnnCreate(&created));
    handle_.reset(created);
  }

  std::unique_ptr<cudnnContext, decltype(&cudnnDestroy)> handle_{nullptr, cudnnDestroy};
  std::map<Bucket, std::unique_ptr<fe::graph::Graph>> graphs_;
};

// The examples' lengths, and a list of their starts for each kind of row.
std::array<at::Tensor, 2> lists_of(const Sequences& rows, const Bucket& bucket, at::Device device) {
  std::vector<int64_t> offsets = rows.offsets;
  offsets.resize(bucket.examples + 2, rows.rows());  // an even count keeps each list aligned
  std::vector<int64_t> lengths, starts;
  for (int64_t i = 0; i < bucket.examples; ++i) lengths.push_back(offsets[i + 1] - offsets[i]);
  for (const int64_t size : bucket.row_sizes()) {
    for (const int64_t offset : offsets) starts.push_back(offset * size);
  }
  return {upload(host_tensor<int32_t>({lengths.begin(), lengths.end()}, device), device),
          upload(host_tensor(starts, device), device).view({kRowKinds, -1})};
}

}  // namespace

AttentionResult cudnn_attention(const AttentionCall& call) {
  const AttentionTensors& in = call.inputs;
  const at::TensorOptions options = in.queries.options();
  const Bucket bucket{.examples = bucket_of(call.query_rows.count(), 8),
                      .longest = bucket_of(call.query_rows.longest, 256),
                      .heads = in.queries.size(1),
                      .key_heads = in.keys.size(1),
                      .head_size = in.queries.size(2),
                      .projected = in.queries.stride(0),
                      .causal = call.causal,
                      .bf16 = options.dtype() == at::kBFloat16};
  const int64_t rows = cudnn_rows(call.query_rows.rows());
  const auto lists = lists_of(call.query_rows, bucket, options.device());
  const bool is_new = call.saved.empty();
  const at::Tensor out = is_new ? at::empty(in.queries.sizes(), options) : call.saved[0];
  const at::Tensor log_sums =
      is_new ? at::empty({rows, bucket.heads}, options.dtype(at::kFloat)) : call.saved[1];
  const auto run = [=, scale = static_cast<float>(call.scale)](const Bucket& of, Addresses more) {
    more.insert({{kQueries, in.queries.data_ptr()},
                 {kKeys, in.keys.data_ptr()},
                 {kValues, in.values.data_ptr()},
                 {kOut, out.data_ptr()},
                 {kLogSums, log_sums.data_ptr()},
                 {kLengths, lists[0].data_ptr()}});
    for (const Row row : {kProjected, kOfHeads, kOfKeyHeads, kOfLogSums}) {
      if (row == kOfKeyHeads && of.backward_rows == 0) continue;
      more[starts_of(row)] = lists[1][row].data_ptr();
    }
    Graphs::of_this_process().run(of, std::move(more), scale, options.device());
  };
  if (is_new) run(bucket, {});
  return {out,
          [=](const at::Tensor& out_grad) {
            const at::Tensor upstream = out_grad.contiguous();
            AttentionTensors grads{at::empty(in.queries.sizes(), options),
                                   at::empty(in.keys.sizes(), options),
                                   at::empty(in.values.sizes(), options)};
            Bucket backward = bucket;
            backward.backward_rows = rows;
            run(backward, {{kOutGrad, upstream.data_ptr()},
                           {kQueryGrad, grads.queries.data_ptr()},
                           {kKeyGrad, grads.keys.data_ptr()},
                           {kValueGrad, grads.values.data_ptr()}});
            return grads;
          },
          {},
          {out, log_sums}};
}

}  // namespace riata

#endif
