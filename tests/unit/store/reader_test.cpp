#include "store/reader.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/hash.h"
#include "temporary_folder.h"

namespace riata {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Each element's value is its flat index, so any misplaced one shows.
class ReaderTest : public testing::Test {
 protected:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::shared_ptr<Files> store(const std::vector<float>& values) {
    folder_.write("values", {reinterpret_cast<const char*>(values.data()), values.size() * 4});
    return std::make_shared<Files>(std::vector{folder_.path()}, 0);
  }

  void expect_any_slice_reads_back(const StoredTensor& stored) {
    Catalog catalog;
    catalog.add(stored);
    PieceReader reader;
    for (int trial = 0; trial < 6; ++trial) {
      const int64_t first = trial == 5 ? 0 : between(0, stored.count());
      const int64_t count = trial == 5 ? stored.count() : between(0, stored.count() - first);
      std::vector<double> read(count, -1);
      std::vector<double> expected(count);
      std::iota(expected.begin(), expected.end(), first);
      reader.read(catalog.at("t"), first, count, DType::kF64, read.data());
      ASSERT_TRUE(read == expected) << "elements " << first << " + " << count;
    }
  }

  // Appends a box of a three-dimensional tensor, with its axes in any order and gaps between rows.
  Piece append_box(std::vector<float>& file, const Shape& corner, const Shape& sizes,
                   const Shape& whole) {
    FileTensor part{0, file.size() * 4, DType::kF32, sizes, Shape(3)};
    std::array order{0, 1, 2};
    std::ranges::shuffle(order, random_);
    int64_t stride = between(1, 2);
    for (const int axis : order) {
      part.strides[axis] = stride;
      stride = (stride * sizes[axis]) + between(0, 1);
    }
    const size_t start = file.size();
    file.resize(start + stride, -2);
    for (int64_t i = 0; i < element_count(sizes); ++i) {
      const Shape at{i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]};
      const int64_t row = ((corner[0] + at[0]) * whole[1]) + corner[1] + at[1];
      file[start + std::inner_product(at.begin(), at.end(), part.strides.begin(), int64_t{0})] =
          static_cast<float>((row * whole[2]) + corner[2] + at[2]);
    }
    return place_box(part, corner, whole);
  }

  std::mt19937_64 random_{7};
  TemporaryFolder folder_;
};

TEST_F(ReaderTest, FillsAnySliceFromFlatPieces) {
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<float> values(between(1, trial < 3 ? 1'500'000 : 300));
    std::iota(values.begin(), values.end(), 0);
    StoredTensor tensor{"t", {std::ssize(values)}, DType::kF32, store(values)};
    for (int64_t first = 0; first < tensor.count(); first += tensor.pieces.back().count) {
      Piece piece{0, static_cast<uint64_t>(first) * 4, first, between(1, tensor.count() - first)};
      if (between(0, 1) == 1) piece.xxh3 = hash_bytes(&values[first], piece.count * 4);
      tensor.pieces.push_back(piece);
    }
    std::ranges::shuffle(tensor.pieces, random_);
    expect_any_slice_reads_back(tensor);
  }
}

TEST_F(ReaderTest, FillsAnySliceFromStridedBoxes) {
  for (int trial = 0; trial < 60; ++trial) {
    const Shape whole =
        trial == 0 ? Shape{30, 301, 299} : Shape{between(1, 9), between(1, 40), between(1, 40)};
    const int64_t axis = between(0, 2);
    std::vector<float> file;
    StoredTensor tensor{"t", whole, DType::kF32};
    for (Shape corner(3), sizes = whole; corner[axis] < whole[axis]; corner[axis] += sizes[axis]) {
      sizes[axis] = between(1, whole[axis] - corner[axis]);
      tensor.pieces.push_back(append_box(file, corner, sizes, whole));
    }
    tensor.files = store(file);
    expect_any_slice_reads_back(tensor);
  }
}

TEST_F(ReaderTest, ChecksAPieceEvenWhenLittleOfItIsRead) {
  std::vector<float> values(1000, 1);
  const uint64_t checksum = hash_bytes(values.data(), 4000);
  values.back() = 2;
  const StoredTensor tensor{
      "t", {1000}, DType::kF32, store(values), {{0, 0, 0, 1000, {}, checksum}}};
  float first = 0;
  EXPECT_THAT([&] { PieceReader().read(tensor, 0, 1, DType::kF32, &first); },
              ThrowsMessage<InputError>(HasSubstr("values is damaged")));
}

TEST_F(ReaderTest, CatalogRefusesGapsOverlapsAndShortFiles) {
  const auto files = store(std::vector<float>(10));
  const auto adding = [&](const std::vector<Piece>& pieces) {
    return [=] { Catalog().add({"t", {10}, DType::kF32, files, pieces}); };
  };
  EXPECT_THAT(adding({{0, 0, 0, 9}}), ThrowsMessage<InputError>(HasSubstr("only 9 of its 10")));
  EXPECT_THAT(adding({{0, 0, 0, 5}, {0, 0, 4, 5}}),
              ThrowsMessage<InputError>(HasSubstr("overlap")));
  EXPECT_THAT(adding({{0, 4, 0, 10}}), ThrowsMessage<InputError>(HasSubstr("cut short")));
  EXPECT_THROW(element_count({1L << 32, 1L << 32, 0}), InputError);
}

}  // namespace
}  // namespace riata
