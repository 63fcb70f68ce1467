#include "store/dequantize.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/numbers.h"
#include "store/gather/config.h"
#include "store/model_folder.h"
#include "store/reader.h"

namespace riata {
namespace {

bool is_fp8(const StoredTensor& tensor) {
  return tensor.dtype == DType::kF8E4M3 || tensor.dtype == DType::kF8E5M2;
}

constexpr std::string_view kBlocks = "_blocks";

bool is_mxfp4(const StoredTensor& tensor) {
  return tensor.dtype == DType::kU8 && tensor.name.ends_with("_proj_blocks");
}

StoredTensor from_mxfp4(const StoredTensor& values, const Catalog& stored, DType plain) {
  const std::string name = values.name.substr(0, values.name.size() - kBlocks.size());
  const StoredTensor& scales = stored.at(name + "_scales");
  const Shape& shape = values.shape;
  if (shape.size() != 4 || shape[3] != 16 || scales.dtype != DType::kU8 ||
      scales.shape != Shape(shape.begin(), shape.end() - 1)) {
    throw InputError("{} {} and its scales {} aren't MXFP4; download the model again", values.name,
                     shape, scales.shape);
  }
  return {name,  {shape[0], 32 * shape[2], shape[1]},
          plain, values.files,
          {},    std::make_shared<const Quantized>(values, scales)};
}

constexpr std::string_view kBitsandbytes = ".quant_state.bitsandbytes__";

bool is_bitsandbytes_state(const StoredTensor& tensor) {
  return tensor.name.find(kBitsandbytes) != std::string::npos;
}

// `state` is JSON, as bytes.
StoredTensor from_bitsandbytes(const StoredTensor& state, const Catalog& stored, DType plain) {
  constexpr int64_t kLongestState = 4096;
  const std::string name = state.name.substr(0, state.name.find(kBitsandbytes));
  std::string text(std::min(state.count(), kLongestState), '\0');
  PieceReader().read(state, 0, std::ssize(text), DType::kU8, text.data());
  const Json facts = parse_json(text, state.name);
  const Shape shape = facts.at("shape");
  const auto coded = [&](const StoredTensor& values, int64_t count, int64_t codes,
                         const std::string& prefix) {
    const Quantized made{.values = values,
                         .scales = stored.at(name + "." + prefix + "absmax"),
                         .block_columns = facts.at(prefix + "blocksize"),
                         .levels = stored.at(name + "." + prefix + "quant_map")};
    if (values.dtype == DType::kU8 &&
        values.count() == (codes == 16 ? divide_up(count, 2) : count) &&
        made.levels->count() == codes && made.block_columns > 0 &&
        made.block_columns <= kLongestState &&
        made.scales.count() == divide_up(count, made.block_columns))
      return made;
    throw InputError(
        "{} doesn't fit what bitsandbytes stores beside it, as bytes; download the model again, or "
        "use its unquantised release",
        name);
  };
  Quantized weight = coded(stored.at(name), element_count(shape), 16, "");
  if (facts.contains("nested_offset")) {
    weight.nested = std::make_shared<const Quantized>(
        coded(weight.scales, weight.scales.count(), 256, "nested_"));
    weight.offset = facts["nested_offset"];
  }
  return {name, shape, plain, state.files, {}, std::make_shared<const Quantized>(weight)};
}

bool is_scale(std::string_view name) {
  if (name.ends_with("absmax") || name.ends_with("quant_map")) return true;
  constexpr std::array kEnds{".weight_scale_inv", ".weight_scale",   ".input_scale",
                             ".activation_scale", ".k_scale",        ".v_scale",
                             ".kv_scale",         "_proj_scale_inv", "_proj_scales"};
  return std::ranges::any_of(kEnds, [&](const char* end) { return name.ends_with(end); });
}

// Empty unless the config gives one.
Shape block_of(const Json& config) {
  const Json quantization = setting(config, "quantization_config", Json::object());
  for (const Json& group : setting(quantization, "config_groups", Json::object())) {
    const Shape block =
        setting(setting(group, "weights", Json::object()), "block_structure", Shape());
    if (!block.empty()) return block;
  }
  return setting(quantization, "weight_block_size", Shape());
}

Quantized pair_up(StoredTensor values, const StoredTensor& scales, const Shape& block) {
  const auto refuse = [&] {
    return InputError(
        "{} has the shape {}, which its scales, {} {}, don't fit; download the model again, or use "
        "its unquantised release",
        values.name, values.shape, name_of(scales.dtype), scales.shape);
  };
  Shape grid = scales.shape;
  // A stack of experts is one tall matrix, if no block reaches from one into the next.
  if (values.shape.size() == 3 && grid.size() == 3 && grid[0] == values.shape[0] &&
      (block.size() != 2 || grid[1] * block[0] == values.shape[1])) {
    for (Shape* shape : {&values.shape, &grid}) *shape = {(*shape)[0] * (*shape)[1], (*shape)[2]};
  }
  if (values.shape.size() != 2 || grid.size() > 2 || scales.count() == 0 ||
      !is_convertible(scales.dtype))
    throw refuse();
  grid.resize(2, 1);
  const auto along = [&](size_t axis) {
    const int64_t size = values.shape[axis];
    if (block.size() == 2 && block[axis] > 0 && divide_up(size, block[axis]) == grid[axis])
      return block[axis];
    if (size % grid[axis] != 0) throw refuse();
    return size / grid[axis];
  };
  return {values, scales, along(0), along(1)};
}

}  // namespace

Catalog list_dequantized(const fs::path& folder) try {
  Catalog stored = list_model(folder);
  if (std::ranges::none_of(stored.tensors(), is_fp8) &&
      std::ranges::none_of(stored.tensors(), is_mxfp4) &&
      std::ranges::none_of(stored.tensors(), is_bitsandbytes_state))
    return stored;
  const Json config =
      read_config({{"config.json", read_file(folder / "config.json")}}, "config.json");
  const auto named =
      dtype_from_torch(setting(config, "dtype", setting<std::string>(config, "torch_dtype", "")));
  const DType plain = named && is_convertible(*named) ? *named : DType::kBF16;
  Catalog catalog;
  for (const StoredTensor& tensor : stored.tensors()) {
    // Both names stand for a factor.
    const StoredTensor* scales = stored.find(tensor.name + "_scale_inv");
    if (scales == nullptr) scales = stored.find(tensor.name + "_scale");
    if (is_fp8(tensor) && scales != nullptr) {
      catalog.add({tensor.name,
                   tensor.shape,
                   plain,
                   tensor.files,
                   {},
                   std::make_shared<const Quantized>(pair_up(tensor, *scales, block_of(config)))});
    } else if (is_mxfp4(tensor)) {
      catalog.add(from_mxfp4(tensor, stored, plain));
    } else if (is_bitsandbytes_state(tensor)) {
      catalog.add(from_bitsandbytes(tensor, stored, plain));
    } else if (!is_scale(tensor.name) && stored.find(tensor.name + ".quant_map") == nullptr) {
      catalog.add(tensor);
    }
  }
  return catalog;
} catch (const Json::exception& error) {
  throw InputError("{}: quantization_config has a value of the wrong type: {}",
                   (folder / "config.json").string(), error.what());
}

}  // namespace riata
