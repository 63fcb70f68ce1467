#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/hash.h"
#include "base/json.h"
#include "base/random.h"
#include "temporary_folder.h"

namespace riata {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Files, PublishReplacesAFolderWhole) {
  TemporaryFolder folder;
  folder.write("model/old", "1");
  folder.write("model.partial/new", "2");
  publish(partial_path(folder.path() / "model/"), folder.path() / "model/");
  EXPECT_EQ(read_file(folder.path() / "model/new"), "2");
  EXPECT_FALSE(fs::exists(folder.path() / "model/old"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, AFileOverTheLimitIsRefused) {
  TemporaryFolder folder;
  EXPECT_THROW(read_file(folder.write("big", "12345"), 4), InputError);
}

TEST(Json, ErrorsNameTheSourceAndLine) {
  EXPECT_THAT(
      [] { parse_json("{\n\"a\": ,}", "config.json"); },
      ThrowsMessage<InputError>(testing::AllOf(HasSubstr("config.json"), HasSubstr("line 2"))));
}

TEST(Json, DeepNestingIsRefusedButBracketsInTextAreNot) {
  const std::string brackets(100000, '[');
  EXPECT_THAT([&] { parse_json(brackets, "x"); }, ThrowsMessage<InputError>(HasSubstr("nests")));
  EXPECT_EQ(parse_json("\"\\\"" + brackets + "\"", "x").get<std::string>(), "\"" + brackets);
}

TEST(Hash, PartsGiveTheHashOfTheWhole) {
  EXPECT_EQ(Hasher().add_bytes("ab", 2).add_bytes("c", 1).value(), hash_text("abc"));
  EXPECT_EQ(to_hex(hash_text("")), "2d06800538d394c2");  // XXH3's published value
}

TEST(Random, ShuffledIsAPermutationThatDependsOnTheKey) {
  for (const uint64_t size : {1, 2, 3, 16, 17, 97, 1000}) {
    std::set<uint64_t> seen;
    uint64_t agreements = 0;
    for (uint64_t i = 0; i < size; ++i) {
      seen.insert(shuffled(i, size, 1));
      agreements += shuffled(i, size, 1) == shuffled(i, size, 2) ? 1 : 0;
    }
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
    EXPECT_LT(agreements, 8);
  }
}

}  // namespace
}  // namespace riata
