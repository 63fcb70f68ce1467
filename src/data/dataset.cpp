#include "data/dataset.h"

#include <algorithm>

#include "data/h5.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

constexpr std::array<std::string_view, 4> kTaskNames{"causal", "sft", "seq2seq", "mlm"};

File open_existing(const fs::path& path) {
  if (!fs::exists(path)) {
    throw InputError("there is no dataset {}; make it with riata-preprocess", path.string());
  }
  return File(path);
}

[[noreturn]] void refuse_damaged(const File& file, std::string_view reason) {
  throw InputError("{} is half-written, damaged or not a dataset ({}); run riata-preprocess again",
                   file.path().string(), reason);
}

DatasetInfo read_info(const h5::Handle& file, const fs::path& path) {
  if (const int64_t version = h5::read_integer(file, "format_version"); version > kDatasetVersion) {
    throw NewerDataset(
        "{} has format version {}, and this release reads up to {}; upgrade Riata, or make the "
        "dataset again with --overwrite",
        path.string(), version, kDatasetVersion);
  }
  if (!h5::has_attribute(file, "complete") || h5::read_integer(file, "complete") != 1) {
    throw Error("it is not marked complete");
  }
  const std::optional<Task> task = find_task(h5::read_text(file, "task"));
  if (!task) throw Error("its task is unknown");
  DatasetInfo info{.task = *task,
                   .tokenizer_fingerprint = h5::read_text(file, "tokenizer_fingerprint"),
                   .fingerprint = h5::read_text(file, "fingerprint"),
                   .max_token_id = static_cast<int32_t>(h5::read_integer(file, "max_token_id")),
                   .longest_example = h5::read_integer(file, "longest_example"),
                   .inputs_stamp = h5::read_text(file, "inputs_stamp")};
  const Datum settings = from_json(h5::read_text(file, "settings"));
  for (const std::string& name : settings.keys()) info.settings[name] = to_text(settings[name]);
  return info;
}

}  // namespace

std::string_view task_name(Task task) { return kTaskNames.at(static_cast<size_t>(task)); }

std::optional<Task> find_task(std::string_view name) {
  const auto* found = std::ranges::find(kTaskNames, name);
  if (found == kTaskNames.end()) return std::nullopt;
  return static_cast<Task>(found - kTaskNames.begin());
}

Dataset::Dataset(const fs::path& path) : file_(open_existing(path)) {
  h5::silence();
  try {
    const h5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, h5::unlocked_access().get()),
                          H5Fclose, "opening it");
    info_ = read_info(file, path);
    for (const Split split : {Split::kTrain, Split::kEval}) {
      const auto find = [&](std::string_view array, hid_t type) {
        const std::string name = fmt::format("{}/{}", split_name(split), array);
        const h5::Handle data(H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT), H5Dclose, name);
        const h5::Handle space(H5Dget_space(data.get()), H5Sclose, name);
        const h5::Handle stored_type(H5Dget_type(data.get()), H5Tclose, name);
        const Array found{H5Dget_offset(data.get()),
                          h5::check(H5Sget_simple_extent_npoints(space.get()), name)};
        if (H5Tequal(stored_type.get(), type) <= 0) throw Error("{} has another type", name);
        if (found.size > 0 && found.start == HADDR_UNDEF) throw Error("{} is not contiguous", name);
        return found;
      };
      Arrays& found = splits_.at(static_cast<size_t>(split));
      found.tokens = find("tokens", H5T_NATIVE_INT32);
      found.offsets = find("offsets", H5T_NATIVE_INT64);
      if (found.offsets.size == 0) throw Error("it has no offsets");
      if (!has_targets(info_.task)) continue;
      found.is_target = find("is_target", H5T_NATIVE_UINT8);
      if (found.is_target.size != found.tokens.size) throw Error("is_target has the wrong size");
      if (split != Split::kEval) continue;
      found.references = find("references", H5T_NATIVE_UINT8);
      found.reference_offsets = find("reference_offsets", H5T_NATIVE_INT64);
    }
  } catch (const NewerDataset&) {
    throw;
  } catch (const Error& error) {
    refuse_damaged(file_, error.what());
  }
}

int64_t Dataset::size(Split split) const { return arrays(split).offsets.size - 1; }

int64_t Dataset::total_tokens(Split split) const { return arrays(split).tokens.size; }

std::array<int64_t, 2> Dataset::locate(const Array& offsets, const Array& data,
                                       int64_t index) const {
  if (index < 0 || index + 1 >= offsets.size) {
    throw Error("{} has no example {}", file_.path().string(), index);
  }
  std::array<int64_t, 2> ends{};
  file_.read_at(offsets.start + index * sizeof(int64_t), ends.data(), sizeof ends);
  if (ends[0] < 0 || ends[0] > ends[1] || ends[1] > data.size) {
    refuse_damaged(file_, "its offsets are out of order");
  }
  return {ends[0], ends[1] - ends[0]};
}

int64_t Dataset::length(Split split, int64_t index) const {
  const int64_t count = locate(arrays(split).offsets, arrays(split).tokens, index)[1];
  if (count == 0 || count > info_.longest_example) refuse_damaged(file_, "its offsets are wrong");
  return count;
}

void Dataset::read(Split split, int64_t index, Example& example) const {
  const Arrays& stored = arrays(split);
  const auto [first, count] = locate(stored.offsets, stored.tokens, index);
  example.tokens.resize(count);
  file_.read_at(stored.tokens.start + first * sizeof(int32_t), example.tokens.data(),
                count * sizeof(int32_t));
  const auto is_valid = [&](int32_t id) { return id >= 0 && id <= info_.max_token_id; };
  if (!std::ranges::all_of(example.tokens, is_valid)) refuse_damaged(file_, "an id is too large");
  example.is_target.assign(count, 1);
  if (has_targets(info_.task)) {
    file_.read_at(stored.is_target.start + first, example.is_target.data(), count);
  }
}

std::string Dataset::reference(int64_t index) const {
  if (!has_targets(info_.task)) return "";
  const Arrays& stored = arrays(Split::kEval);
  const auto [first, count] = locate(stored.reference_offsets, stored.references, index);
  std::string text(count, '\0');
  file_.read_at(stored.references.start + first, text.data(), text.size());
  return text;
}

fs::path dataset_path(const Options& options) {
  return options.given("dataset") ? options.path("dataset") : options.run_dir() / "data.h5";
}

}  // namespace riata
