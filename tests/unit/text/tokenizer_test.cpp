#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "temporary_folder.h"
#include "text/utf8.h"

namespace riata {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// A tokenizer.json in which a, b and ab are 0, 1 and 2, and <s> and </s> are 3 and 4.
std::string tiny_tokenizer(std::string_view more = "") {
  return R"({"added_tokens": [{"content": "<s>", "special": true},
                              {"content": "</s>", "special": true}],
             "post_processor": {"type": "BertProcessing", "cls": ["<s>", 3], "sep": ["</s>", 4]},
             "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]})" +
         std::string(more) + "}";
}

void encode_with(const std::string& json, std::string_view text) {
  std::vector<int32_t> ids;
  Tokenizer(json, "test").encode(text, SpecialTokens::kWith, ids);
}

TEST(Tokenizer, AppendsWithOrWithoutTheSpecialTokens) {
  const Tokenizer tokenizer(tiny_tokenizer(), "test");
  std::vector<int32_t> ids = {0};
  tokenizer.encode("bab</s>", SpecialTokens::kWithout, ids);
  tokenizer.encode("ab", SpecialTokens::kWith, ids);
  EXPECT_THAT(ids, ElementsAre(0, 1, 2, 4, 3, 2, 4));
  EXPECT_THAT(tokenizer.prefix(), ElementsAre(3));
  EXPECT_THAT(tokenizer.suffix(), ElementsAre(4));
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  EXPECT_THAT([] { encode_with(tiny_tokenizer(), "ab\xC3"); },
              ThrowsMessage<InputError>(HasSubstr("byte 3")));
}

TEST(Tokenizer, RefusesFilesThatWouldRunAway) {
  const std::string deep = R"(, "x": )" + std::string(100, '[') + std::string(100, ']');
  EXPECT_THAT([&] { encode_with(tiny_tokenizer(deep), "a"); },
              ThrowsMessage<InputError>(HasSubstr("nested")));

  std::string growing = R"(, "normalizer": {"type": "Sequence", "normalizers": [null)";
  for (int i = 0; i < 30; ++i) {
    growing += R"(, {"type": "Replace", "pattern": {"String": "a"}, "content": "aaaa"})";
  }
  EXPECT_THAT([&] { encode_with(tiny_tokenizer(growing + "]}"), "a"); },
              ThrowsMessage<InputError>(HasSubstr("times longer")));

  const std::string backtracking =
      R"(, "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a|aa)+\\d"}})";
  EXPECT_THAT([&] { encode_with(tiny_tokenizer(backtracking), std::string(80, 'a')); },
              ThrowsMessage<InputError>(HasSubstr("limit")));
}

TEST(TokenizerFolder, TheTokenizersConfigOutranksTheModels) {
  TemporaryFolder folder;
  folder.write("tokenizer.json", tiny_tokenizer());
  EXPECT_EQ(Tokenizer(folder.path()).special_ids().eos, 4);

  folder.write("config.json", R"({"bos_token_id": 0, "eos_token_id": [2, 1], "pad_token_id": -1})");
  SpecialIds ids = Tokenizer(folder.path()).special_ids();
  EXPECT_EQ(ids.bos, 0);
  EXPECT_EQ(ids.eos, 2);
  EXPECT_EQ(ids.pad, std::nullopt);

  folder.write("tokenizer_config.json", R"({"bos_token": null, "eos_token": {"content": "<s>"}})");
  ids = Tokenizer(folder.path()).special_ids();
  EXPECT_EQ(ids.bos, std::nullopt);
  EXPECT_EQ(ids.eos, 3);
}

TEST(TokenizerFolder, TheFingerprintFollowsOnlyTheTokenizersFiles) {
  TemporaryFolder folder;
  folder.write("tokenizer.json", tiny_tokenizer());
  const std::string first = TokenizerFiles({folder.path()}).fingerprint();
  folder.write("config.json", "{}");
  EXPECT_EQ(TokenizerFiles({folder.path()}).fingerprint(), first);
  folder.write("chat_template.jinja", "x");
  EXPECT_NE(TokenizerFiles({folder.path()}).fingerprint(), first);
}

TEST(Utf8, EveryCharacterSurvivesBothDirections) {
  for (char32_t c = 0; c <= 0x10FFFF; c = c == 0xD7FF ? 0xE000 : c + 1) {
    std::string text;
    append_utf8(c, text);
    size_t at = 0;
    ASSERT_EQ(find_invalid_utf8(text), std::string::npos);
    ASSERT_TRUE(next_code_point(text, at) == c && at == text.size());
    ASSERT_TRUE(previous_code_point(text, at) == c && at == 0);
  }
}

TEST(Utf8, FindsOverlongFormsSurrogatesAndCutCharacters) {
  for (const char* bad : {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF",
                          "\xF4\x90\x80\x80", "\xF5", "\xE2\x82"}) {
    EXPECT_EQ(find_invalid_utf8(std::string("eleven \u00E9..") + bad), 11);
  }
  EXPECT_EQ(replace_invalid_utf8("x\xE2\x82y\xC0\x80"), "x\uFFFDy\uFFFD\uFFFD");
}

}  // namespace
}  // namespace riata
