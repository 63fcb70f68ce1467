#include "text/tokenization/decoder.h"

#include <array>
#include <charconv>
#include <optional>

#include "text/tokenization/byte_level.h"
#include "text/tokenization/pattern.h"
#include "text/tokenization/pre_tokenizers.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

using Tokens = Decoder::Tokens;

std::string join(const Tokens& tokens, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) text.append(i > 0 ? separator : "").append(tokens[i]);
  return text;
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  if (from.empty()) return;
  std::string out;
  size_t copied = 0;
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, copied)) {
    out.append(text, copied, at - copied).append(to);
    copied = at + from.size();
  }
  if (copied > 0) text = out.append(text, copied);
}

std::string spelling_of(const Spec& character) {
  std::string text;
  append_utf8(character.character(), text);
  return text;
}

// An added token may hold characters that stand for no byte, and is then kept as it is.
std::string bytes_of(const std::string& token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const char32_t c = next_code_point(token, at);
    if (c >= kByteOfCharacter.size() || kByteOfCharacter.at(c) < 0) return token;
    bytes.push_back(static_cast<char>(kByteOfCharacter.at(c)));
  }
  return bytes;
}

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytes_of(token);
  tokens = {replace_invalid_utf8(bytes)};
}

// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(const std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Tokens& tokens) {
  Tokens out;
  std::string bytes;
  const auto flush = [&] {
    if (find_invalid_utf8(bytes) != std::string::npos) {
      out.insert(out.end(), bytes.size(), "\uFFFD");
    } else if (!bytes.empty()) {
      out.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& token : tokens) {
    if (const auto byte = fallback_byte(token)) {
      bytes += *byte;
    } else {
      flush();
      out.push_back(std::move(token));
    }
  }
  flush();
  tokens = std::move(out);
}

Decoder::Step make_metaspace(const Spec& spec) {
  return [marker = spelling_of(spec["replacement"]),
          prepended = prepend_scheme(spec) != Prepend::kNever](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      replace_all(tokens[i], marker, i == 0 && prepended ? "" : " ");
    }
  };
}

Decoder::Step make_word_piece(const Spec& spec) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kCleanups = {{
      {" .", "."},
      {" ?", "?"},
      {" !", "!"},
      {" ,", ","},
      {" ' ", "'"},
      {" n't", "n't"},
      {" 'm", "'m"},
      {" do not", " don't"},
      {" 's", "'s"},
      {" 've", "'ve"},
      {" 're", "'re"},
  }};
  return [prefix = std::string(spec["prefix"].text_or("##")),
          cleanup = spec["cleanup"].flag_or(true)](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      std::string& token = tokens[i];
      if (i > 0) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
      if (!cleanup) continue;
      for (const auto& [from, to] : kCleanups) replace_all(token, from, to);
    }
  };
}

Decoder::Step make_word_suffix(const Spec& spec) {
  return [suffix = std::string(spec["suffix"].text_or("</w>"))](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      replace_all(tokens[i], suffix, i + 1 == tokens.size() ? "" : " ");
    }
  };
}

Decoder::Step make_token_strip(const Spec& spec) {
  return [content = spelling_of(spec["content"]), start = spec["start"].id(),
          stop = spec["stop"].id()](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int i = 0; i < start && rest.starts_with(content); ++i)
        rest.remove_prefix(content.size());
      for (int i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
      token = std::string(rest);
    }
  };
}

Decoder::Step make_replace(const Spec& spec) {
  return [pattern = Pattern(spec["pattern"]), content = replacement_of(spec)](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string out;
      pattern.replace(token, content, out);
      token = std::move(out);
    }
  };
}

Decoder::Step make_decoder_step(const Spec& spec) {
  const std::string_view type = spec["type"].text();
  if (type == "BPEDecoder") return make_word_suffix(spec);
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "Fuse") return [](Tokens& tokens) { tokens = {join(tokens, "")}; };
  if (type == "Metaspace") return make_metaspace(spec);
  if (type == "Replace") return make_replace(spec);
  if (type == "Strip") return make_token_strip(spec);
  if (type == "WordPiece") return make_word_piece(spec);
  spec.refuse("decoder",
              "BPEDecoder, ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece");
}

size_t total_bytes(const Tokens& tokens) {
  size_t bytes = tokens.size();
  for (const std::string& token : tokens) bytes += token.size();
  return bytes;
}

}  // namespace

Decoder::Decoder(const Spec& spec) : separator_(spec.is_null() ? " " : "") {
  for (const Spec& step : spec.steps("decoders")) steps_.push_back(make_decoder_step(step));
}

std::string Decoder::operator()(Tokens tokens) const {
  const size_t original_bytes = total_bytes(tokens);
  for (const Decoder::Step& step : steps_) {
    step(tokens);
    check_growth(original_bytes, total_bytes(tokens));
  }
  return join(tokens, separator_);
}

}  // namespace riata::tokenization
