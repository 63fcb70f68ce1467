#include "comm/mesh.h"

#include <gtest/gtest.h>

#include <map>

#include "engine/layout.h"

namespace riata {
namespace {

using enum MeshAxis;

TEST(Mesh, KeepsTheShardsOfACopyTogether) {
  const MeshShape shape = Layout{.zero = 3, .shard_within = 3}.mesh(6);
  EXPECT_EQ(shape.size(kReplicate), 2);
  EXPECT_EQ(shape.ranks, 6);
  EXPECT_EQ(shape.coordinate(5, kShard), 2);
  EXPECT_EQ(shape.coordinate(5, kReplicate), 1);
  EXPECT_EQ(shape.group(5, kShard), 3);
  EXPECT_EQ(shape.group(5, kReplicate), 2);
  EXPECT_EQ(Layout{.zero = 0}.mesh(6).size(kReplicate), 6);
  EXPECT_EQ(Layout{.zero = 1}.mesh(6).size(kShard), 6);
  EXPECT_EQ(Mesh().shape.ranks, 1);
}

TEST(Mesh, ShardsAnExpertOverTheRanksThatHoldIt) {
  const MeshShape shape{.ranks = 12, .shards = 6, .experts = 2};
  EXPECT_EQ(shape.size(kExpertShard), 3);
  EXPECT_EQ(shape.size(kExpertReplicate), 2);
  EXPECT_EQ(shape.group(11, kExpert), 10);
  EXPECT_EQ(shape.group(11, kExpertShard), 7);
  EXPECT_EQ(shape.group(11, kExpertReplicate), 5);
  const MeshShape unsharded{.ranks = 6, .experts = 3};
  EXPECT_EQ(unsharded.size(kExpertShard), 1);
  EXPECT_EQ(unsharded.size(kExpertReplicate), 2);
}

TEST(Mesh, EveryGroupHasEachCoordinateOnceAndInOrder) {
  for (const MeshShape shape :
       {MeshShape{5, 5}, {4, 1}, {12, 4}, {12, 6, 2}, {12, 2, 6}, {6, 1, 3}, {24, 4, 2, 3, 2}}) {
    for (const MeshAxis axis : kMeshAxes) {
      std::map<int, int> members;
      for (int place = 0; place < shape.ranks; ++place) {
        EXPECT_EQ(shape.coordinate(place, axis), members[shape.group(place, axis)]++);
      }
      for (const auto& [group, count] : members) EXPECT_EQ(count, shape.size(axis));
    }
  }
}

}  // namespace
}  // namespace riata
