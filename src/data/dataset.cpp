#include "data/dataset.h"

#include <algorithm>

#include "data/checksums.h"
#include "data/dataset_attributes.h"

namespace riata {
namespace {

constexpr std::array<std::string_view, 8> kTaskNames{"causal", "sft", "seq2seq",  "mlm",
                                                     "dpo",    "kto", "classify", "reward"};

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
    version_ = h5::read_integer(file, "format_version");
    if (version_ > kDatasetVersion) {
      throw NewerDataset("{} has format version {}, and this release reads up to {}; upgrade Riata",
                         path.string(), version_, kDatasetVersion);
    }
    info_ = read_info(file, version_);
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
      const auto find_checksums = [&](std::string_view array) {
        if (version_ == 1) return Array();
        const Array sums = find(array, H5T_NATIVE_UINT64);
        if (sums.size != found.offsets.size - 1) throw Error("{} has the wrong size", array);
        return sums;
      };
      found.checksums = find_checksums("checksums");
      if (!has_flags(info_.task)) continue;
      found.is_target = find("is_target", H5T_NATIVE_UINT8);
      if (found.is_target.size != found.tokens.size) throw Error("is_target has the wrong size");
      if (!has_texts(info_.task, split)) continue;
      found.references = find("references", H5T_NATIVE_UINT8);
      found.reference_offsets = find("reference_offsets", H5T_NATIVE_INT64);
      found.reference_checksums = find_checksums("reference_checksums");
    }
  } catch (const NewerDataset&) {
    throw;
  } catch (const Error& error) {
    refuse_damaged(file_, error.what());
  }
}

int64_t Dataset::size(Split split) const { return arrays(split).offsets.size - 1; }

int64_t Dataset::epoch_size() const {
  int64_t drawn = 0;
  for (const SourceInfo& source : info_.sources) drawn += source.drawn;
  return info_.sources.empty() ? size(Split::kTrain) : drawn;
}

std::vector<int64_t> Dataset::held_out(int64_t most) const {
  std::vector<int64_t> left;
  left.reserve(info_.sources.size());
  for (const SourceInfo& source : info_.sources) left.push_back(source.held_out);
  if (left.empty()) left = {size(Split::kEval)};
  std::vector<int64_t> examples;
  // The sources take turns.
  for (int64_t place = 0; place < std::ranges::max(left) && std::ssize(examples) < most; ++place) {
    for (int64_t first = 0; const int64_t count : left) {
      if (place < count && std::ssize(examples) < most) examples.push_back(first + place);
      first += count;
    }
  }
  std::ranges::sort(examples);
  return examples;
}

std::string Dataset::source_of(int64_t held_out_example) const {
  if (info_.sources.empty()) return "";
  for (const SourceInfo& source : info_.sources) {
    held_out_example -= source.held_out;
    if (held_out_example < 0) return source.name;
  }
  refuse_damaged(file_, "its sources don't add up");
}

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

template <typename T>
std::vector<T> Dataset::elements(const Array& array, int64_t first, int64_t count) const {
  std::vector<T> values(count);
  file_.read_at(array.start + first * sizeof(T), values.data(), count * sizeof(T));
  return values;
}

void Dataset::require_checksum(const Array& checksums, int64_t index, uint64_t sum) const {
  if (version_ == 1 || elements<uint64_t>(checksums, index, 1).front() == sum) return;
  refuse_damaged(file_, fmt::format("example {} fails its checksum", index));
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
  uint64_t sum = checksum_of_tokens(example.tokens);
  if (has_flags(info_.task)) {
    file_.read_at(stored.is_target.start + first, example.is_target.data(), count);
    sum += checksum_of_bytes(example.is_target);
  }
  require_checksum(stored.checksums, index, sum);
  example.label = has_labels(info_.task) ? text(split, index) : "";
}

std::string Dataset::text(Split split, int64_t index) const {
  if (!has_texts(info_.task, split)) return "";
  const Arrays& stored = arrays(split);
  const auto [first, count] = locate(stored.reference_offsets, stored.references, index);
  const std::vector<uint8_t> text = elements<uint8_t>(stored.references, first, count);
  require_checksum(stored.reference_checksums, index, checksum_of_bytes(text));
  return {text.begin(), text.end()};
}

void Dataset::verify(Split split, int64_t first, int64_t count) const {
  const Arrays& stored = arrays(split);
  const auto offsets = elements<int64_t>(stored.offsets, first, count + 1);
  const int64_t total = offsets.back() - offsets.front();
  if (!std::ranges::is_sorted(offsets) || offsets.front() < 0 ||
      offsets.back() > stored.tokens.size || total > count * info_.longest_example) {
    refuse_damaged(file_, "its offsets are wrong");
  }
  const auto tokens = elements<int32_t>(stored.tokens, offsets.front(), total);
  const bool is_flagged = has_flags(info_.task);
  const auto flags = elements<uint8_t>(stored.is_target, offsets.front(), is_flagged ? total : 0);
  const auto sums = elements<uint64_t>(stored.checksums, first, count);
  for (int64_t i = 0; i < count; ++i) {
    const auto part = [&](const auto& all) {
      return std::span(all).subspan(offsets[i] - offsets.front(), offsets[i + 1] - offsets[i]);
    };
    const uint64_t sum =
        checksum_of_tokens(part(tokens)) + (is_flagged ? checksum_of_bytes(part(flags)) : 0);
    if (sum != sums[i] || part(tokens).empty()) refuse_damaged(file_, "a checksum fails");
    static_cast<void>(text(split, first + i));
  }
}

bool Dataset::is_whole(Portion part) const {
  if (version_ == 1) return true;
  const int64_t at_once = std::max<int64_t>((1 << 22) / (info_.longest_example + 4), 1);
  try {
    for (const Split split : {Split::kTrain, Split::kEval}) {
      const auto bound = [&](int index) {
        return static_cast<int64_t>(scaled(size(split), index, part.count));
      };
      const int64_t end = bound(part.index + 1);
      for (int64_t first = bound(part.index); first < end; first += at_once) {
        verify(split, first, std::min(at_once, end - first));
      }
    }
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace riata
