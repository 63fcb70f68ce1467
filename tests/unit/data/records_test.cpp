#include "data/records.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <random>

#include "temporary_folder.h"

namespace riata {
namespace {

using Texts = std::vector<std::string>;

// What each of `ranks` ranks reads.
std::vector<Texts> read_shares(const fs::path& path, int ranks, bool passages = false) {
  std::vector<Texts> shares(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    RecordReader reader(find_input_files({path}), {rank, ranks},
                        {.columns = {"text"}, .passages = passages});
    const auto keep = [&](const Record& record) {
      const Datum& field = record.fields["text"];
      shares[rank].emplace_back(field.is_defined() ? field.as_string() : record.text);
    };
    while (reader.read_next(keep)) continue;
  }
  return shares;
}

Texts joined(const std::vector<Texts>& shares) {
  Texts all;
  for (const Texts& share : shares) all.insert(all.end(), share.begin(), share.end());
  return all;
}

Texts random_words(size_t count, size_t longest) {
  std::mt19937 random(1);
  Texts words(count);
  for (std::string& word : words) {
    for (size_t size = 1 + random() % longest; size > 0; --size) {
      word += static_cast<char>('a' + random() % 26);
    }
  }
  return words;
}

std::string save_as(std::string_view extension, const Texts& words) {
  const Texts ends{"\n", "\r\n", "\r", "\n\n"};
  std::string text = "\xEF\xBB\xBF";
  text += extension == ".csv" ? "text,n\n" : extension == ".json" ? "[" : "";
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string object = R"({"n": "]\"}", "text": ")" + words[i] + "\"}";
    if (extension == ".txt") text += words[i];
    if (extension == ".csv") text += words[i] + ",\"\n\"";
    if (extension == ".jsonl") text += object;
    if (extension == ".json") text += object + (i + 1 < words.size() ? "," : "]");
    text += ends[i % ends.size()];
  }
  return text;
}

fs::path write_gzip(const fs::path& path, std::string_view text) {
  gzFile file = gzopen(path.c_str(), "wb1");
  EXPECT_EQ(gzfwrite(text.data(), 1, text.size(), file), text.size());
  EXPECT_EQ(gzclose(file), Z_OK);
  return path;
}

class Formats : public testing::TestWithParam<std::string> {};

TEST_P(Formats, EachRecordIsReadOnceWhereverTheRangesEnd) {
  TemporaryFolder folder;
  const Texts words = random_words(6, 4);
  const fs::path path = folder.write("a" + GetParam(), save_as(GetParam(), words));
  for (const int ranks : {1, 2, 3, 5, 7, 11, static_cast<int>(fs::file_size(path)), 500}) {
    EXPECT_EQ(joined(read_shares(path, ranks)), words) << ranks << " ranks";
  }
}

TEST_P(Formats, ALargeFileIsSharedEvenIfCompressed) {
  TemporaryFolder folder;
  const Texts words = random_words(6000, 500);
  const std::string text = save_as(GetParam(), words);
  for (const fs::path& path : {folder.write("a" + GetParam(), text),
                               write_gzip(folder.path() / ("a" + GetParam() + ".gz"), text)}) {
    const auto shares = read_shares(path, 3);
    EXPECT_TRUE(joined(shares) == words);
    for (const Texts& share : shares) EXPECT_GT(share.size(), words.size() / 5);
    EXPECT_TRUE(joined(read_shares(path, 29)) == words);
  }
}

INSTANTIATE_TEST_SUITE_P(Records, Formats, testing::Values(".txt", ".jsonl", ".json", ".csv"));

TEST(Passages, AreTheSameOnAnyRanksEvenWithoutSpaces) {
  TemporaryFolder folder;
  for (const std::string_view unit : {"word \r\n", "语。\r\n", "语", "\r\n"}) {
    std::string text;
    while (text.size() < 900'000) text += unit;
    const fs::path path = folder.write("a.txt", text);
    const Texts passages = joined(read_shares(path, 1, true));
    EXPECT_EQ(passages.size(), 4U);
    EXPECT_TRUE(joined(read_shares(path, 7, true)) == passages);
    const fs::path packed = write_gzip(folder.path() / "a.txt.gz", text);
    EXPECT_TRUE(joined(read_shares(packed, 5, true)) == passages);
    std::string whole;
    for (const std::string& passage : passages) whole += passage;
    std::erase(text, '\r');
    EXPECT_TRUE(whole == text);
  }
}

}  // namespace
}  // namespace riata
