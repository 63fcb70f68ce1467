#include <algorithm>
#include <cctype>
#include <charconv>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"
#include "text/utf8.h"

namespace riata::jinja {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> split() {
    while (!rest_.empty()) {
      const size_t size = find_tag();
      const bool is_block = size != kNone && rest_[size + 1] != '{';
      const std::string_view sign = size != kNone ? rest_.substr(size + 2, 1) : "";
      const std::string_view text = before_tag(take(size), sign, is_block);
      if (!text.empty()) add(Token::Type::kText, std::string(text));
      if (size == kNone) break;
      const std::string_view opener = take(2);
      if (sign == "-" || sign == "+") take(1);
      if (opener == "{#") {
        skip_comment();
      } else {
        add(Token::Type::kSymbol, std::string(opener));
        split_tag(is_block ? "%}" : "}}");
        if (opens_raw()) take_raw();
      }
    }
    add(Token::Type::kEnd, "the end");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  void add(Token::Type type, std::string text) {
    tokens_.push_back({type, std::move(text), line_});
  }
  [[noreturn]] void fail(std::string_view fault) const {
    throw TemplateFault("{}", fault).on(line_);
  }

  [[nodiscard]] size_t find_tag() const {
    for (size_t at = rest_.find('{'); at != kNone; at = rest_.find('{', at + 1)) {
      const std::string_view next = rest_.substr(at + 1, 1);
      if (next == "{" || next == "%" || next == "#") return at;
    }
    return kNone;
  }

  // Jinja's lstrip_blocks: a block tag that stands first on its line loses its indent.
  [[nodiscard]] std::string_view without_indent(std::string_view text) const {
    const size_t line_start = text.rfind('\n') + 1;
    const bool stands_first =
        (line_start > 0 || starts_line_) && strip(text.substr(line_start)).empty();
    return stands_first ? text.substr(0, line_start) : text;
  }

  // `sign` came before the closing delimiter. A block tag takes the newline after it (trim_blocks).
  void end_tag(char sign, bool is_block) {
    if (sign == '-') {
      starts_line_ = take(rest_.size() - strip(rest_, Ends::kLeft).size()).ends_with('\n');
    } else {
      starts_line_ = is_block && sign != '+' && accept("\n");
    }
  }

  // Of the tag that has just ended.
  [[nodiscard]] bool opens_raw() const {
    return tokens_.size() >= 3 && tokens_.end()[-3].text == "{%" && tokens_.end()[-2].text == "raw";
  }

  // Puts the text up to {% endraw %} in the place of both tags.
  void take_raw() {
    tokens_.resize(tokens_.size() - 3);
    for (size_t at = rest_.find("{%"); at != kNone; at = rest_.find("{%", at + 1)) {
      const std::string_view sign = rest_.substr(at + 2, 1);
      const size_t opener = sign == "-" || sign == "+" ? 3 : 2;
      if (!strip(rest_.substr(at + opener), Ends::kLeft).starts_with("endraw")) continue;
      add(Token::Type::kText, std::string(before_tag(take(at), sign, /*is_block=*/true)));
      take(opener);
      const size_t count = tokens_.size();
      split_tag("%}");
      return tokens_.resize(count);
    }
    fail("{% endraw %} is missing");
  }

  [[nodiscard]] std::string_view before_tag(std::string_view text, std::string_view sign,
                                            bool is_block) const {
    if (sign == "-") return strip(text, Ends::kRight);
    return is_block && sign != "+" ? without_indent(text) : text;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNone) fail("a comment is never closed");
    const std::string_view comment = take(end + 2);
    end_tag(end > 0 ? comment[end - 1] : ' ', true);
  }

  void split_tag(std::string_view closer) {
    for (int braces = 0;;) {
      take(rest_.size() - strip(rest_, Ends::kLeft).size());
      if (rest_.empty()) fail("a tag is never closed");
      const char first = rest_.front();
      const size_t sign = first == '-' || first == '+' ? 1 : 0;
      if (braces == 0 && rest_.substr(sign).starts_with(closer)) {
        add(Token::Type::kSymbol, std::string(take(sign + 2).substr(sign)));
        end_tag(first, closer == "%}" && !opens_raw());
        return;
      }
      if (first == '"' || first == '\'') {
        add(Token::Type::kString, take_string());
      } else if (is_digit(first)) {
        add(Token::Type::kNumber, take_number());
      } else if (is_word(first)) {
        const auto size = std::ranges::find_if_not(rest_, is_word) - rest_.begin();
        add(Token::Type::kName, std::string(take(size)));
      } else {
        braces += first == '{' ? 1 : first == '}' ? -1 : 0;
        add(Token::Type::kSymbol, take_symbol());
      }
    }
  }

  std::string take_symbol() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return std::string(pair);
    }
    return std::string(take(utf8_length(rest_.front())));
  }

  std::string take_number() {
    const auto take_digits = [&] {
      return take(std::ranges::find_if_not(rest_, [](char c) { return is_digit(c) || c == '_'; }) -
                  rest_.begin());
    };
    std::string text(take_digits());
    // In "messages.0.1" each number is an index.
    if (tokens_.back().text != "." && rest_.size() > 1 && rest_[0] == '.' && is_digit(rest_[1])) {
      text += take(1);
      text += take_digits();
    }
    const size_t exponent = rest_.substr(0, 3).find_first_of("0123456789");
    if (exponent != kNone && exponent > 0 && (rest_[0] == 'e' || rest_[0] == 'E')) {
      text += take(exponent);
      text += take_digits();
    }
    std::erase(text, '_');
    return text;
  }

  std::string take_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) fail("a string is never closed");
      if (accept("\\")) {
        take_escape(text);
      } else {
        text += take(1);
      }
    }
    return text;
  }

  void take_escape(std::string& text) {
    if (rest_.empty() || accept("\n")) return;
    if (const size_t which = std::string_view("nrtabfv\\'\"").find(rest_.front()); which != kNone) {
      take(1);
      text += std::string_view("\n\r\t\a\b\f\v\\'\"")[which];
    } else if (const size_t width = std::string_view("xuU").find(rest_.front()); width != kNone) {
      take(1);
      const std::string_view digits = take(size_t{2} << width);
      uint32_t code = 0;
      const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
      if (error != std::errc() || end != digits.end() || code > 0x10FFFF || code >> 11U == 0x1B) {
        fail("a string has an escape that is no character");
      }
      append_utf8(code, text);
    } else if (const size_t octal =
                   std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3);
               octal > 0) {
      append_utf8(std::stoi(std::string(take(octal)), nullptr, 8), text);
    } else if (rest_.front() == 'N') {
      fail("named escapes are not supported");
    } else {
      text += '\\';
    }
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool starts_line_ = true;
};

}  // namespace

std::vector<Token> split_tokens(std::string_view source) {
  if (find_invalid_utf8(source) != kNone) throw TemplateFault("it is not valid UTF-8").on(1);
  // Jinja reads every line end as "\n", and drops the last one.
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).split();
}

}  // namespace riata::jinja
