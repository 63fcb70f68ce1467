#include "store/gather/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace riata {
namespace {

constexpr size_t kMaxDroppedParts = 4;

bool all_start_with(const std::vector<std::string>& names, std::string_view prefix) {
  return std::ranges::all_of(names, [&](const auto& name) { return name.starts_with(prefix); });
}

// With no base weights to compare with, the output layer shows where the model starts.
std::string prefix_of_head(const std::vector<std::string>& names) {
  constexpr std::string_view kHead = ".lm_head.weight";
  for (const std::string& name : names) {
    if (!name.ends_with(kHead)) continue;
    std::string prefix = name.substr(0, name.size() - kHead.size() + 1);
    if (all_start_with(names, prefix)) return prefix;
  }
  return "";
}

}  // namespace

std::vector<std::string> split_name(std::string_view name) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= name.size();) {
    parts.emplace_back(name.substr(start, name.find('.', start) - start));
    start += parts.back().size() + 1;
  }
  return parts;
}

std::string join_name(const std::vector<std::string>& parts) {
  return fmt::to_string(fmt::join(parts, "."));
}

void remove_wrappers(std::vector<StoredTensor>& tensors) {
  for (StoredTensor& tensor : tensors) {
    std::vector<std::string> parts = split_name(tensor.name);
    std::erase_if(parts, [](const std::string& part) {
      return part == "_fsdp_wrapped_module" || part == "_checkpoint_wrapped_module" ||
             part == "_orig_mod" || part == "_forward_module";
    });
    tensor.name = join_name(parts);
  }
  constexpr std::string_view kModule = "module.";
  const auto in_module = [&](const auto& tensor) { return tensor.name.starts_with(kModule); };
  while (!tensors.empty() && std::ranges::all_of(tensors, in_module)) {
    for (StoredTensor& tensor : tensors) tensor.name.erase(0, kModule.size());
  }
}

Alignment align_names(const std::vector<std::string>& names, const Catalog& base) {
  if (base.tensors().empty() || names.empty()) return {prefix_of_head(names), ""};

  std::vector<std::string> shared_prefixes{""};
  for (const std::string& part : split_name(names.front())) {
    const std::string longer = shared_prefixes.back() + part + ".";
    if (shared_prefixes.size() > kMaxDroppedParts || !all_start_with(names, longer)) break;
    shared_prefixes.push_back(longer);
  }

  // The alignment that matches most names wins. A tie goes to the first tried.
  Alignment best;
  int most = 0;
  for (const bool add_to_base : {false, true}) {
    for (const std::string& dropped : shared_prefixes) {
      std::map<std::string_view, int> matches;
      for (const std::string& name : names) {
        const std::string_view rest = std::string_view(name).substr(dropped.size());
        const std::string_view added = rest.substr(0, add_to_base ? rest.find('.') + 1 : 0);
        if (base.find(rest.substr(added.size())) == nullptr || ++matches[added] <= most) continue;
        most = matches[added];
        best = {dropped, std::string(added)};
      }
    }
  }
  return best;
}

}  // namespace riata
