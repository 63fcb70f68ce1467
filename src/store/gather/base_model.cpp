#include "store/gather/base_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/places.h"
#include "store/dequantize.h"

namespace riata {
namespace {

Base find_recorded_base(const GatherOptions& options, const BaseModel& recorded) {
  std::vector<std::string> places{recorded.folder, recorded.name};
  if (options.model) places.insert(places.begin(), *options.model);
  std::string fault = "is gone from " + recorded.folder.string();
  for (const std::string& place : places) {
    const auto folder = try_find_model(place);
    if (!folder || !has_weights(*folder)) continue;
    Catalog weights = list_dequantized(*folder);
    if (fingerprint_weights(weights) == recorded.fingerprint) {
      return {recorded.name, *folder, std::move(weights)};
    }
    fault = "has other weights than " + folder->string();
  }
  throw InputError(
      "the export needs tensors of the base model {}, which {}; give --model the model that the "
      "run started from",
      recorded.name, fault);
}

}  // namespace

Base open_base(const GatherOptions& options, const Source& source, bool need_weights) {
  if (source.run) {
    const std::optional<BaseModel>& recorded = source.run->base;
    if (!recorded) return {};
    return need_weights ? find_recorded_base(options, *recorded) : Base{recorded->name};
  }
  if (!options.model) return {};
  Base base{*options.model, options.model_folder()};
  if (has_weights(base.folder))
    base.weights = need_weights ? list_dequantized(base.folder) : list_model(base.folder);
  return base;
}

SideFiles choose_side_files(const GatherOptions& options, const Source& source, const Base& base) {
  if (source.run) return source.side_files;
  std::vector<SideFiles> offers{source.side_files};
  if (!base.folder.empty()) offers.push_back(read_side_files(base.folder, base.folder));
  if (options.tokenizer) {
    const fs::path folder = find_model(*options.tokenizer);
    offers.insert(offers.begin(), read_side_files(folder, folder));
    std::erase_if(offers[0], [](const auto& file) { return !is_tokenizer_file(file.first); });
  }
  SideFiles chosen;
  for (SideFiles& offer : offers) {
    // A tokenizer's files belong together, so two tokenizers are never mixed.
    const auto of_tokenizer = [](const auto& file) { return is_tokenizer_file(file.first); };
    if (std::ranges::any_of(chosen, of_tokenizer)) std::erase_if(offer, of_tokenizer);
    chosen.merge(offer);
  }
  return chosen;
}

}  // namespace riata
