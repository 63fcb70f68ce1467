#include "comm/mesh.h"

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

std::unique_ptr<Collectives> make_alone() { return std::make_unique<Alone>(); }

}  // namespace riata
