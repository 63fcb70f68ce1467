#include "store/checkpoint.h"

#include <gmock/gmock.h>

#include <numeric>

#include "store/manifest.h"
#include "store/reader.h"
#include "store/safetensors.h"
#include "temporary_folder.h"

namespace riata {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// What a save does, with the ranks taking turns in one process.
void save(const fs::path& folder, const std::vector<std::vector<Slice>>& ranks,
          const CheckpointInfo& info, const SideFiles& side_files = {}) {
  std::vector<std::string> shards;
  shards.reserve(ranks.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    shards.push_back(write_shard(folder, rank, ranks[rank]).listing);
  }
  write_side_files(folder, side_files);
  write_file_atomically(folder / kManifestName, make_manifest(shards, info, side_files));
}

std::vector<int64_t> steps_in(const fs::path& checkpoints) {
  std::vector<int64_t> steps;
  for (const CheckpointFolder& folder : list_checkpoints(checkpoints)) steps.push_back(folder.step);
  return steps;
}

TEST(Checkpoint, ComesBackOnAnyOtherSplit) {
  const TemporaryFolder folder;
  std::vector<float> values(9'000'001);
  std::iota(values.begin(), values.end(), 0);
  const Shape shape{std::ssize(values)};
  const auto slice = [&](int64_t first, int64_t end) {
    return Slice{"weights/w", shape, DType::kF32, first, end - first, &values[first]};
  };
  const CheckpointInfo info{.step = 7,
                            .finished = true,
                            .state = R"({"loss_scale":0.1})",
                            .base = BaseModel{"a/b", "/base", "f", {"mask", "tied", "w"}},
                            .export_dtypes = {{"w", DType::kBF16}},
                            .aliases = {{"tied", "w"}}};
  const SideFiles side_files{{"config.json", "{}"}};
  save(folder.path(), {{slice(11, shape[0])}, {slice(3, 3)}, {slice(0, 11)}}, info, side_files);

  const Checkpoint opened = open_checkpoint(folder.path());
  EXPECT_EQ(opened.info.step, 7);
  EXPECT_TRUE(opened.info.finished);
  EXPECT_EQ(opened.info.state, info.state);
  EXPECT_EQ(opened.info.aliases, info.aliases);
  EXPECT_EQ(opened.info.export_dtypes, info.export_dtypes);
  EXPECT_THAT(opened.info.base->tensors, ElementsAre("mask"));
  EXPECT_EQ(opened.side_files, side_files);

  const StoredTensor& tensor = opened.catalog.at("weights/w");
  EXPECT_EQ(tensor.pieces.size(), 3) << "a long slice is cut in two";
  std::vector<float> read(values.size());
  PieceReader().read(tensor, 0, 5, DType::kF32, read.data());
  PieceReader().read(tensor, 5, shape[0] - 5, DType::kF32, &read[5]);
  EXPECT_TRUE(read == values);
}

TEST(Checkpoint, IsNotCommittedWithAHole) {
  const TemporaryFolder folder;
  const std::array<float, 4> values{};
  const Slice half{"weights/w", {8}, DType::kF32, 0, 4, values.data()};
  EXPECT_THAT([&] { save(folder.path(), {{half}, {half}}, {}); },
              ThrowsMessage<Error>(HasSubstr("exactly once")));
}

TEST(Checkpoint, AnyChangedByteOfTheManifestIsNoticed) {
  TemporaryFolder folder;
  const float value = 1;
  save(folder.path(), {{{"weights/w", {}, DType::kF32, 0, 1, &value}}}, {});
  const File manifest(folder.path() / kManifestName, File::Mode::kUpdate);
  const std::string good = read_file(manifest.path());
  for (size_t i = 0; i < good.size(); ++i) {
    const char bad = static_cast<char>(good[i] ^ 1);
    manifest.write_at(i, &bad, 1);
    EXPECT_THROW(open_checkpoint(folder.path()), InputError) << "byte " << i;
    manifest.write_at(i, &good[i], 1);
  }
  EXPECT_NO_THROW(open_checkpoint(folder.path()));
}

TEST(Checkpoint, WritingOverAStepFirstMakesItIncomplete) {
  const TemporaryFolder folder;
  save(step_folder(folder.path(), 3), {{}}, {.step = 3});
  ASSERT_TRUE(list_checkpoints(folder.path()).at(0).has_manifest);
  write_shard(step_folder(folder.path(), 3), 0, {});
  EXPECT_FALSE(list_checkpoints(folder.path()).at(0).has_manifest);
}

TEST(Checkpoint, PruningCountsOnlyCompleteOnesUpToTheCurrentStep) {
  TemporaryFolder folder;
  for (const int64_t step : {1, 2, 9, 10, 30}) save(step_folder(folder.path(), step), {{}}, {});
  folder.write("step-5/rank-00000.safetensors", "");
  folder.write("step-5-mine/notes", "");
  EXPECT_THAT(steps_in(folder.path()), ElementsAre(30, 10, 9, 5, 2, 1));

  EXPECT_THROW(prune_checkpoints(folder.path(), 5, 1), Error);
  prune_checkpoints(folder.path(), 10, 3);
  EXPECT_THAT(steps_in(folder.path()), ElementsAre(10, 9, 2));
  prune_checkpoints(folder.path(), 10, 1, 2);
  EXPECT_THAT(steps_in(folder.path()), ElementsAre(10, 2));
  EXPECT_TRUE(fs::exists(folder.path() / "step-5-mine/notes"));
}

TEST(ModelFolder, FingerprintFollowsTheValuesAndNotTheFiles) {
  const auto write = [](const fs::path& path, const std::vector<std::string>& names, float value) {
    const std::vector<float> values(5000, value);
    std::vector<SafetensorsWriter::Entry> entries;
    entries.reserve(names.size());
    for (const std::string& name : names) entries.push_back({name, {5000}});
    SafetensorsWriter writer(path, entries);
    for (size_t i = 0; i < names.size(); ++i) writer.write(i, 0, std::as_bytes(std::span(values)));
  };
  const TemporaryFolder whole;
  write(whole.path() / "model.safetensors", {"b", "a"}, 1);
  TemporaryFolder split;
  split.write("model.safetensors.index.json",
              R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  write(split.path() / "1.safetensors", {"a"}, 1);
  write(split.path() / "2.safetensors", {"b"}, 1);
  const std::string fingerprint = fingerprint_weights(list_model(whole.path()));
  EXPECT_EQ(fingerprint_weights(list_model(split.path())), fingerprint);
  write(split.path() / "2.safetensors", {"b"}, 2);
  EXPECT_NE(fingerprint_weights(list_model(split.path())), fingerprint);
}

}  // namespace
}  // namespace riata
