#include "text/tokenization/pattern.h"

#include <fmt/format.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <span>

#include "base/error.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

constexpr size_t kMaxReplacementBytes = 256;
constexpr size_t kMaxGrowth = 64;

[[noreturn]] void refuse(std::string_view regex, std::string_view what) {
  throw InputError(
      "the tokenizer's regular expression \"{}\" is not supported: {}; use another tokenizer",
      regex, what);
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  const int length = pcre2_get_error_message(error, message.data(), message.size());
  return {message.begin(), message.begin() + std::max(length, 0)};
}

std::string translate_escape(std::string_view regex, char letter, bool in_class) {
  const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  if (letter == 's') return R"(\p{White_Space})";
  if (letter == 'S') return R"(\P{White_Space})";
  if (letter == 'w') return in_class ? word : "[" + word + "]";
  if (letter == 'W' && !in_class) return "[^" + word + "]";
  if (letter == 'v') return R"(\x0B)";
  if (std::string_view("WhHQ").find(letter) != std::string_view::npos) {
    refuse(regex, fmt::format("it uses \\{}", letter));
  }
  return {'\\', letter};
}

// The files are written for Oniguruma. Where PCRE2 would read the same text otherwise, this
// rewrites or refuses it.
std::string translate(std::string_view regex) {
  std::string out;
  bool in_class = false;
  bool in_count = false;
  for (size_t at = 0; at < regex.size(); ++at) {
    const std::string_view rest = regex.substr(at);
    if (rest[0] == '\\' && rest.size() > 1) {
      out += translate_escape(regex, regex[++at], in_class);
      continue;
    }
    if (in_class) {
      if (rest[0] == '[' || rest.starts_with("&&")) refuse(regex, "it nests character classes");
      in_class = rest[0] != ']';
    } else if (rest[0] == '[') {
      in_class = true;
    } else if (rest[0] == '{') {
      in_count = !out.ends_with("\\p") && !out.ends_with("\\P") && !out.ends_with("\\x");
    } else if ((in_count && rest.starts_with("}+")) || rest.starts_with("(?m") ||
               rest.starts_with("(*")) {
      refuse(regex, fmt::format("it uses \"{:.3}\"", rest));
    }
    out += rest[0];
  }
  return out;
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

}  // namespace

class Pattern::Compiled {
 public:
  explicit Compiled(std::string_view regex) : source_(regex) {
    if (!match_ || !context_) throw std::bad_alloc();
    const std::string translated = translate(regex);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(code_units(translated), translated.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                              &error, &offset, nullptr));
    if (!code_) refuse(regex, describe(error));
    // Where a site forbids executable memory this fails, and pcre2_match interprets instead.
    if (pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0) {
      stack_.reset(pcre2_jit_stack_create(size_t{32} << 10U, size_t{256} << 20U, nullptr));
      pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    }
  }

  std::optional<Match> find(std::string_view text, size_t from) {
    // Enough steps to go over one long word a few times, but not for runaway backtracking.
    const size_t steps = std::min<size_t>(10'000'000 + (16 * text.size()), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
    const int status = pcre2_match(code_.get(), code_units(text), text.size(), from,
                                   PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) refuse(source_, describe(status));
    const std::span<PCRE2_SIZE> offsets(pcre2_get_ovector_pointer(match_.get()), 2);
    return Match{.begin = offsets[0], .end = offsets[1]};
  }

 private:
  std::string source_;
  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
  Owned<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

Pattern::Pattern(const Spec& spec) {
  if (spec.has("Regex")) {
    regex_ = std::make_shared<Compiled>(spec["Regex"].text());
  } else {
    literal_ = spec["String"].text();
  }
}

Pattern::Pattern(std::string_view regex) : regex_(std::make_shared<Compiled>(regex)) {}

std::optional<Pattern::Match> Pattern::find(std::string_view text, size_t from) const {
  if (regex_) return regex_->find(text, from);
  const size_t begin = text.find(literal_, from);
  if (begin == std::string_view::npos) return std::nullopt;
  return Match{.begin = begin, .end = begin + literal_.size()};
}

size_t Pattern::after_character(std::string_view text, size_t at) {
  return at + (at < text.size() ? utf8_length(text[at]) : 1);
}

void Pattern::replace(std::string_view text, std::string_view content, std::string& out) const {
  if (text.empty()) return;
  size_t copied = 0;
  for_each_match(text, [&](Match match) {
    out.append(text.substr(copied, match.begin - copied)).append(content);
    copied = match.end;
  });
  out.append(text.substr(copied));
}

std::string replacement_of(const Spec& step) {
  const Spec content = step["content"];
  if (content.text().size() > kMaxReplacementBytes) {
    content.fail(fmt::format("is over the limit of {} bytes", kMaxReplacementBytes));
  }
  return std::string(content.text());
}

void check_growth(size_t original_bytes, size_t bytes) {
  if (bytes > kMaxGrowth * (original_bytes + kMaxReplacementBytes)) {
    throw InputError(
        "the tokenizer's replacements make a text over {} times longer; use another tokenizer",
        kMaxGrowth);
  }
}

}  // namespace riata::tokenization
