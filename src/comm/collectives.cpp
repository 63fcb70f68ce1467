#include "comm/collectives.h"

#include <cstddef>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

#include "cluster/progress.h"
#include "cluster/timeline.h"

namespace riata {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(std::string("collectives: ") + rule);
}

const char* describe(const Collective& collective) {
  const Collective::Kind kind = collective.kind;
  if (!collective.sent.empty() && collective.shard.numel() == 0) return "a send";
  if (!collective.sent.empty() && collective.whole.numel() == 0) return "a receive";
  if (kind == Collective::Kind::kAllReduce) return "an all-reduce";
  if (kind == Collective::Kind::kAllToAll) return "an all-to-all";
  return kind == Collective::Kind::kAllGather ? "an all-gather" : "a reduce-scatter";
}

bool is_flat(const at::Tensor& tensor) {
  return tensor.defined() && tensor.dim() == 1 && tensor.is_contiguous();
}

uintptr_t address(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
}

// Back ends work on raw pointers, so a slip here would corrupt memory instead of failing.
void validate(const Collective& collective, int rank, int size) {
  const auto& [kind, whole, shard, sent, received] = collective;
  require(is_flat(whole), "tensors must be flat and contiguous");
  const at::ScalarType type = whole.scalar_type();
  require(type == at::kDouble || type == at::kFloat || type == at::kBFloat16 || type == at::kHalf,
          "tensors must be fp64, fp32, bf16 or fp16");
  if (kind == Collective::Kind::kAllReduce) return;

  require(is_flat(shard), "tensors must be flat and contiguous");
  require(shard.scalar_type() == type && shard.device() == whole.device(),
          "the shard and the whole must have one dtype and device");
  if (kind == Collective::Kind::kAllToAll) {
    return require(std::ssize(sent) == size && std::ssize(received) == size &&
                       std::reduce(sent.begin(), sent.end()) == whole.numel() &&
                       std::reduce(received.begin(), received.end()) == shard.numel() &&
                       sent[rank] == received[rank],
                   "the counts must cover the tensors, with one for each rank");
  }
  require(whole.numel() == shard.numel() * size, "the whole must be one shard for each rank");
  const bool own_slice =
      address(shard) == address(whole) + (static_cast<size_t>(rank) * shard.nbytes());
  const bool separate = address(shard) + shard.nbytes() <= address(whole) ||
                        address(whole) + whole.nbytes() <= address(shard);
  require(own_slice || separate, "the shard must be this rank's slice or separate memory");
}

class Alone final : public Collectives {
 public:
  Alone() : Collectives(0, 1) {}

  void synchronize() override {}

 protected:
  Finish start(const Collective& collective) override {
    const at::Tensor& output = collective.output();
    if (output.data_ptr() != collective.input().data_ptr()) output.copy_(collective.input());
    return [] {};
  }
};

}  // namespace

std::unique_ptr<Collectives> make_alone() { return std::make_unique<Alone>(); }

void Transfer::wait() const {
  note_progress();
  if (owner_ != nullptr) owner_->finish_through(ticket_);
}

Transfer Collectives::all_reduce(at::Tensor whole) {
  return issue({Collective::Kind::kAllReduce, std::move(whole), {}});
}

Transfer Collectives::reduce_scatter(at::Tensor whole, at::Tensor shard) {
  return issue({Collective::Kind::kReduceScatter, std::move(whole), std::move(shard)});
}

Transfer Collectives::all_gather(at::Tensor whole, at::Tensor shard) {
  return issue({Collective::Kind::kAllGather, std::move(whole), std::move(shard)});
}

Transfer Collectives::all_to_all(at::Tensor input, at::Tensor output, std::vector<int64_t> sent,
                                 std::vector<int64_t> received) {
  return issue({Collective::Kind::kAllToAll, std::move(input), std::move(output), std::move(sent),
                std::move(received)});
}

Transfer Collectives::swap(at::Tensor input, at::Tensor output, int peer) {
  std::vector<int64_t> sent(size_), received(size_);
  sent.at(peer) = input.numel();
  received.at(peer) = output.numel();
  return all_to_all(std::move(input), std::move(output), sent, received);
}

Transfer Collectives::issue(Collective collective) {
  validate(collective, rank_, size_);
  Finish finish = start(collective);
  if (Timeline* timeline = Timeline::of_this_thread(); timeline != nullptr && timeline->traces()) {
    const size_t transfer = timeline->depart(describe(collective), collective.whole.nbytes());
    finish = [finish = std::move(finish), transfer] {
      finish();
      if (Timeline* still = Timeline::of_this_thread()) still->arrive(transfer);
    };
  }
  pending_.push_back({std::move(collective), std::move(finish)});
  return {this, finished_ + pending_.size()};
}

void Collectives::finish_through(uint64_t ticket) {
  for (; finished_ < ticket; ++finished_) {
    const Waiting waiting(describe(pending_.front().collective));
    pending_.front().finish();
    pending_.pop_front();
  }
}

}  // namespace riata
