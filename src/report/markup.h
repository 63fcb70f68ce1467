// HTML that is safe by construction: only a literal is taken as markup, and all else as text.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace riata {

class Markup {
 public:
  // Appends `format` with each argument in its place: text escaped, Markup and numbers as they are.
  template <size_t N, typename... Args>
  Markup& add(const char (&format)[N], const Args&... args) {
    html_ += fmt::format(fmt::runtime(format), prepare(args)...);
    return *this;
  }

  [[nodiscard]] bool empty() const { return html_.empty(); }
  [[nodiscard]] const std::string& html() const { return html_; }

 private:
  static const std::string& prepare(const Markup& markup) { return markup.html_; }
  static std::string prepare(std::string_view text);
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  static Number prepare(Number number) {
    return number;
  }

  std::string html_;
};

}  // namespace riata
