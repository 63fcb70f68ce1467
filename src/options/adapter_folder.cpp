#include "options/adapter_folder.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/places.h"

namespace riata {
namespace {

std::string text_in(const fs::path& file, const char* key) {
  const Json json = fs::exists(file) ? read_json(file) : Json();
  return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
}

}  // namespace

bool is_adapter_folder(const fs::path& folder) {
  if (!fs::exists(folder / "adapter_config.json")) return false;
  for (const std::string weights : {"model.safetensors", "pytorch_model.bin"}) {
    if (fs::exists(folder / weights) || fs::exists(folder / (weights + ".index.json")))
      return false;
  }
  return true;
}

std::string base_of_adapter(const fs::path& folder) {
  std::string name = text_in(folder / "adapter_config.json", "base_model_name_or_path");
  if (name.empty()) {
    throw InputError(
        "the adapter {} names no base model; give that as --model, and the adapter as --adapter",
        folder.string());
  }
  const auto found = try_find_model(name);
  if (found && !is_adapter_folder(*found)) return name;
  std::string seen = text_in(folder / "riata-gather.json", "base_folder");
  return fs::is_directory(seen) ? seen : name;
}

void refuse_missing_base(const std::string& base, const fs::path& adapter) {
  throw InputError(
      "the base model '{}' of the adapter {} was not found; download it with riata-fetch, or give "
      "it as --model and the adapter as --adapter",
      base, adapter.string());
}

}  // namespace riata
