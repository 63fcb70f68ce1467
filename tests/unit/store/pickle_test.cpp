#include "store/torch/pickle.h"

#include <gmock/gmock.h>

#include <string>

#include "base/error.h"

namespace riata {
namespace {

using testing::ElementsAre;

// Protocol 2 starts so.
std::string pickled(const std::string& opcodes) { return "\x80\x02" + opcodes + "."; }

TEST(Pickle, ReadsIntegersOfEveryWidth) {
  const std::string bytes =
      pickled("(K\xFFM\x01\x01J\xFE\xFF\xFF\xFF\x8A\x05\x01\x01\x01\x01\x01t");
  EXPECT_THAT(Pickle(bytes).root().as_shape(), ElementsAre(255, 257, -2, 0x0101010101));
}

TEST(Pickle, ReadsPython2sOrderedDict) {
  const std::string bytes = pickled(
      "ccollections\nOrderedDict\n]](U\x01wK\x07"
      "ea\x85R");
  EXPECT_EQ(Pickle(bytes).root().at("w").as_integer(), 7);
}

TEST(Pickle, DeepNestingAndCyclesNeedNoStack) {
  const std::string deep = pickled(")" + std::string(1'000'000, '\x85'));
  EXPECT_EQ(Pickle(deep).root().items.size(), 1);
  const std::string bytes = pickled(
      "]q\x01h\x01"
      "a");
  const Pickle cycle(bytes);
  EXPECT_EQ(&cycle.root()[0], &cycle.root());
}

TEST(Pickle, AShortOneCannotClaimMuchMemory) {
  EXPECT_THROW(Pickle(pickled("Nr\xFF\xFF\xFF\x7F")), InputError);
  EXPECT_THROW(Pickle(pickled("X\xFF\xFF\xFF\x7F")), InputError);
  std::string repeats = "ctorch\nSize\nq\x01(" + std::string(1000, 'N') + "t\x85q\x02";
  for (int i = 0; i < 1000; ++i) repeats += "h\x01h\x02R";
  EXPECT_THROW(Pickle(pickled(repeats)), InputError);
}

}  // namespace
}  // namespace riata
