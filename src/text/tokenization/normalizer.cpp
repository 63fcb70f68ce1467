#include "text/tokenization/normalizer.h"

#include <algorithm>

#include "text/tokenization/character_map.h"
#include "text/tokenization/pattern.h"
#include "text/tokenization/unicode.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

using Step = Normalizer::Step;

// A step that calls append(character, out) for each character. It must turn an ASCII character
// into at most one other, so that runs of ASCII can go through a table.
template <typename Append>
Step for_each_character(Append append) {
  std::array<char, 256> table{};  // 0 where `append` has to be asked
  for (char32_t c = 0; c < 0x80; ++c) {
    std::string result;
    append(c, result);
    if (result.size() == 1) table.at(c) = result[0];
  }
  return [=](std::string_view text, std::string& out) {
    const auto mapped = [&](char byte) { return table.at(static_cast<unsigned char>(byte)); };
    for (size_t at = 0; at < text.size();) {
      const size_t begin = at;
      while (at < text.size() && mapped(text[at]) != 0) ++at;
      const auto run = static_cast<std::ptrdiff_t>(at - begin);
      out.append(text.substr(begin, at - begin));
      std::transform(out.end() - run, out.end(), out.end() - run, mapped);
      if (at < text.size()) append(next_code_point(text, at), out);
    }
  };
}

Step remove_characters(bool (*unwanted)(char32_t)) {
  return for_each_character([=](char32_t c, std::string& out) {
    if (!unwanted(c)) append_utf8(c, out);
  });
}

Step normal_form(NormalForm form) {
  return [=](std::string_view text, std::string& out) { append_normal_form(text, form, out); };
}

bool within(char32_t c, char32_t first, char32_t last) { return c >= first && c <= last; }

// The blocks that BERT treats as Chinese.
bool is_ideograph(char32_t c) {
  return within(c, 0x3400, 0x4DBF) || within(c, 0x4E00, 0x9FFF) || within(c, 0xF900, 0xFAFF) ||
         within(c, 0x20000, 0x2A6DF) || within(c, 0x2A700, 0x2B81F) ||
         within(c, 0x2B920, 0x2CEAF) || within(c, 0x2F800, 0x2FA1F);
}

void add_bert(const Spec& spec, std::vector<Step>& steps) {
  const bool clean = spec["clean_text"].flag_or(true);
  const bool pad_ideographs = spec["handle_chinese_chars"].flag_or(true);
  const bool lowercase = spec["lowercase"].flag_or(true);
  steps.push_back(for_each_character([=](char32_t c, std::string& out) {
    const bool layout = c == '\t' || c == '\n' || c == '\r';
    if (clean && (c == 0xFFFD || (is_control(c) && !layout))) return;
    const bool pad = pad_ideographs && is_ideograph(c);
    if (pad) out += ' ';
    append_utf8(clean && is_whitespace(c) ? U' ' : c, out);
    if (pad) out += ' ';
  }));
  const bool strip_accents = spec["strip_accents"].flag_or(lowercase);
  if (strip_accents) steps.push_back(normal_form({.compatible = false, .composed = false}));
  if (!strip_accents && !lowercase) return;
  steps.push_back(for_each_character([=](char32_t c, std::string& out) {
    if (strip_accents && is_nonspacing_mark(c)) return;
    if (lowercase) {
      append_lowercase(c, out);
    } else {
      append_utf8(c, out);
    }
  }));
}

void append_nmt(char32_t c, std::string& out) {
  if (within(c, 1, 8) || c == 0xB || within(c, 0xE, 0x1F) || c == 0x7F || c == 0x8F || c == 0x9F) {
    return;
  }
  const bool space = within(c, 9, 0xD) || c == 0x1680 || within(c, 0x200B, 0x200F) ||
                     within(c, 0x2028, 0x2029) || c == 0x2581 || c == 0xFEFF || c == 0xFFFD;
  append_utf8(space ? U' ' : c, out);
}

Step make_strip(const Spec& spec) {
  return [left = spec["strip_left"].flag_or(true), right = spec["strip_right"].flag_or(true)](
             std::string_view text, std::string& out) {
    if (left) text = trim_start(text);
    out += right ? trim_end(text) : text;
  };
}

Step make_step(const Spec& spec) {
  const std::string_view type = spec["type"].text();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return normal_form({.compatible = type[2] == 'K', .composed = type.back() == 'C'});
  }
  if (type == "Lowercase") return for_each_character(append_lowercase);
  if (type == "Nmt") return for_each_character(append_nmt);
  if (type == "Precompiled") return CharacterMap(spec["precompiled_charsmap"]);
  if (type == "Strip") return make_strip(spec);
  if (type == "StripAccents") return remove_characters(is_mark);
  if (type == "Prepend") {
    return [prefix = std::string(spec["prepend"].text())](std::string_view text, std::string& out) {
      if (!text.empty()) out.append(prefix).append(text);
    };
  }
  if (type == "Replace") {
    return [pattern = Pattern(spec["pattern"]), content = replacement_of(spec)](
               std::string_view text, std::string& out) { pattern.replace(text, content, out); };
  }
  spec.refuse("normaliser",
              "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Nmt, Precompiled, Prepend, "
              "Replace, Strip, StripAccents");
}

}  // namespace

Normalizer::Normalizer(const Spec& spec) {
  for (const Spec& step : spec.steps("normalizers")) {
    if (step["type"].text() == "BertNormalizer") {
      add_bert(step, steps_);
    } else {
      steps_.push_back(make_step(step));
    }
  }
}

std::string_view Normalizer::operator()(std::string_view text) {
  const size_t original_bytes = text.size();
  for (size_t i = 0; i < steps_.size(); ++i) {
    std::string& out = buffers_.at(i % 2);
    out.clear();
    steps_[i](text, out);
    check_growth(original_bytes, out.size());
    text = out;
  }
  return text;
}

}  // namespace riata::tokenization
