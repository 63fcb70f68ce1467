#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "comm/backends.h"

// Writes go through variable_data(), which has its own version counter. A transfer is then as
// invisible to autograd here as it is in the back ends, which write through raw pointers.
namespace riata {
namespace {

class Decorator : public Collectives {
 public:
  explicit Decorator(std::unique_ptr<Collectives> inner)
      : Collectives(inner->rank(), inner->size()), inner_(std::move(inner)) {}

  void synchronize() override { inner_->synchronize(); }

 protected:
  Collectives& inner() { return *inner_; }

 private:
  std::unique_ptr<Collectives> inner_;
};

class Compressed final : public Decorator {
 public:
  Compressed(std::unique_ptr<Collectives> inner, at::ScalarType wire)
      : Decorator(std::move(inner)), wire_(wire) {}

 protected:
  Finish start(const Collective& collective) override {
    const bool sums = collective.kind == Collective::Kind::kAllReduce ||
                      collective.kind == Collective::Kind::kReduceScatter;
    if (!sums || collective.whole.scalar_type() != at::kFloat) {
      return [transfer = inner().issue(collective)] { transfer.wait(); };
    }
    Collective narrow{collective.kind, collective.whole.variable_data().to(wire_), {}};
    if (collective.shard.defined()) {
      const int64_t length = collective.shard.numel();
      narrow.shard = narrow.whole.narrow(0, rank() * length, length);
    }
    return [transfer = inner().issue(narrow), result = narrow.output(),
            output = collective.output().variable_data()] {
      transfer.wait();
      output.copy_(result);
    };
  }

 private:
  at::ScalarType wire_;
};

class Delayed final : public Decorator {
 public:
  using Decorator::Decorator;

 protected:
  Finish start(const Collective& collective) override {
    if (collective.kind != Collective::Kind::kAllReduce)
      spoil(collective.output(), collective.input());
    return [this, collective] {
      inner().issue(collective).wait();
      if (collective.kind == Collective::Kind::kReduceScatter)
        spoil(collective.whole, collective.shard);
    };
  }

 private:
  // Fills the part of `target` that is outside `kept` with NaN.
  static void spoil(const at::Tensor& target, const at::Tensor& kept) {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const at::Tensor data = target.variable_data();
    const auto distance = reinterpret_cast<intptr_t>(kept.const_data_ptr()) -
                          reinterpret_cast<intptr_t>(target.const_data_ptr());
    const int64_t begin = distance / target.element_size();
    data.slice(0, 0, std::max<int64_t>(begin, 0)).fill_(kNan);
    data.slice(0, std::max<int64_t>(begin + kept.numel(), 0)).fill_(kNan);
  }
};

}  // namespace

std::unique_ptr<Collectives> with_compression(std::unique_ptr<Collectives> inner,
                                              at::ScalarType wire) {
  return std::make_unique<Compressed>(std::move(inner), wire);
}

std::unique_ptr<Collectives> with_delay(std::unique_ptr<Collectives> inner) {
  return std::make_unique<Delayed>(std::move(inner));
}

}  // namespace riata
