#include "store/torch/state_groups.h"

#include <set>

#include "base/error.h"
#include "options/table.h"

namespace riata {

std::string choose_group(const std::vector<SavedTensor>& tensors, const std::string& state_key,
                         const std::string& origin) {
  std::set<std::string> groups;
  std::set<std::string> modules;  // Groups with names such as "norm.weight".
  for (const SavedTensor& tensor : tensors) {
    if (!state_key.empty() && tensor.group == state_key) return state_key;
    if (lower_case(tensor.group).find("optim") != std::string::npos) continue;
    groups.insert(tensor.group);
    if (tensor.name.find('.') != std::string::npos) modules.insert(tensor.group);
  }
  if (groups.empty()) {
    throw InputError("{} lists no model weights; name the folder of the model, not the optimiser",
                     origin);
  }
  const std::set<std::string>& candidates = modules.empty() ? groups : modules;
  std::vector<std::string> chosen(candidates.begin(), candidates.end());
  const std::string all = abridge(chosen, 8);
  if (chosen.size() > 1) {
    std::erase_if(chosen, [](const std::string& group) {
      const std::string last = group.substr(group.rfind('.') + 1);
      return !group.empty() && last != "model" && last != "module" && last != "state_dict";
    });
  }
  if (chosen.size() == 1 && state_key.empty()) return chosen.front();
  throw InputError("{} holds tensors under these keys: {}; name the model's with --state-key",
                   origin, all);
}

}  // namespace riata
