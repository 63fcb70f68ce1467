#include "comm/grid.h"

namespace riata {
namespace {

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

Grid lone_grid() { return {std::make_unique<Alone>(), std::make_unique<Alone>()}; }

}  // namespace riata
