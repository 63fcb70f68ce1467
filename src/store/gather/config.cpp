#include "store/gather/config.h"

#include <array>

#include "base/error.h"

namespace riata {
namespace {

// JSON has no such numbers, so while the config is parsed they are strings that start with NUL.
constexpr std::array<std::string_view, 3> kNonFinite{"Infinity", "-Infinity", "NaN"};

std::string disguised(std::string_view word) { return fmt::format(R"("\u0000{}")", word); }

}  // namespace

Json read_config(const SideFiles& side_files, const std::string& name) {
  const auto file = side_files.find(name);
  if (file == side_files.end()) return Json::object();
  std::string text;
  bool quoted = false;
  for (std::string_view rest = file->second; !rest.empty();) {
    const auto* word =
        std::ranges::find_if(kNonFinite, [&](auto w) { return rest.starts_with(w); });
    const bool is_number = !quoted && word != kNonFinite.end();
    const std::string_view next = is_number ? *word : rest.substr(0, rest[0] == '\\' ? 2 : 1);
    text += is_number ? disguised(next) : next;
    quoted = quoted != (next == "\"");
    rest.remove_prefix(next.size());
  }
  Json config = parse_json(text, name);
  if (!config.is_object()) throw InputError("{} isn't a JSON object; restore the file", name);
  return config;
}

std::string dump_config(const Json& config) {
  const std::string text = config.dump(2, ' ', false, Json::error_handler_t::replace);
  std::string restored;
  for (std::string_view rest = text; !rest.empty();) {
    const auto* word = std::ranges::find_if(kNonFinite, [&](std::string_view w) {
      return rest.starts_with("\"\\") && rest.starts_with(disguised(w));
    });
    const bool is_number = word != kNonFinite.end();
    restored += is_number ? *word : rest.substr(0, 1);
    rest.remove_prefix(is_number ? disguised(*word).size() : 1);
  }
  return restored + "\n";
}

}  // namespace riata
