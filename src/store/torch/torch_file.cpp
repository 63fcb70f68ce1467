#include "store/torch/torch_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "store/byte_cursor.h"
#include "store/torch/state_groups.h"

namespace riata {
namespace {

// The plain format doesn't say how long its pickles are, so this much of it is read.
constexpr uint64_t kMaxPlainHeadBytes = 16 << 20;

// An expanded tensor repeats its storage. The limit stops a tiny file from filling a disk.
constexpr int64_t kMaxExpandedElements = 1 << 24;

// The arguments of the innermost _rebuild_tensor call: storage, offset, shape, strides...
const PickleValue* tensor_arguments(const PickleValue& value) {
  std::string_view function = value.kind == PickleValue::Kind::kObject ? value.text : "";
  const PickleValue* arguments = value.arguments;
  for (int depth = 0; depth < 4; ++depth) {
    if (function.starts_with("_rebuild_tensor")) return arguments;
    if (function.starts_with("_rebuild_from_type")) {  // A tensor with attributes.
      function = (*arguments)[0].text;
      arguments = &(*arguments)[2];
    } else if (function.starts_with("_rebuild_parameter") &&
               (*arguments)[0].kind == PickleValue::Kind::kObject) {
      function = (*arguments)[0].text;
      arguments = (*arguments)[0].arguments;
    } else {
      break;
    }
  }
  return nullptr;
}

DType torch_dtype(const PickleValue& global) {
  if (const auto dtype = dtype_from_torch(global.text)) return *dtype;
  throw Unsupported("it holds a tensor of the unsupported type '{:.60}'", global.text);
}

struct StateDicts {
  void add(const PickleValue& dict, const std::string& group, int depth) {
    constexpr int kDeepest = 3;
    constexpr size_t kLongestKey = 200;
    if (!seen.insert(&dict).second) return;
    by_group[group] = &dict;
    for (const auto& [key, value] : dict.as_dict()) {
      if (key->kind != PickleValue::Kind::kText || key->text.ends_with("_extra_state")) continue;
      const std::string name(key->text.substr(0, kLongestKey));
      // A sharded tensor counts, so that it is refused and not passed over.
      if (value->kind == PickleValue::Kind::kObject &&
          (TorchFile::is_tensor(*value) || name.find('.') != std::string::npos)) {
        tensors.push_back({.group = group, .name = name});
      } else if (value->kind == PickleValue::Kind::kDict && depth < kDeepest) {
        add(*value, group.empty() ? name : fmt::format("{}.{}", group, name), depth + 1);
      }
    }
  }

  std::set<const PickleValue*> seen;
  std::map<std::string, const PickleValue*> by_group;
  std::vector<SavedTensor> tensors;
};

const PickleValue* find_state_dict(const PickleValue& root, const std::string& state_key,
                                   const std::string& origin) {
  if (root.kind != PickleValue::Kind::kDict) {
    throw Unsupported("it holds no dictionary of tensors; save the model's state_dict()");
  }
  StateDicts found;
  found.add(root, "", 0);
  if (found.by_group.size() == 1 && state_key.empty()) return &root;
  return found.by_group.at(choose_group(found.tensors, state_key, origin));
}

}  // namespace

TorchFile::TorchFile(Files& files, FileId file) : file_(file) {
  if (files.size(file) >= 2 && files.read_text(file, 0, 2) == "PK") {
    open_archive(files, 0, files.size(file));
  } else {
    open_plain(files);
  }
}

TorchFile::TorchFile(Files& files, FileId file, uint64_t offset, uint64_t size) : file_(file) {
  open_archive(files, offset, size);
}

void TorchFile::open_archive(Files& files, uint64_t offset, uint64_t size) {
  const ZipArchive& archive = archive_.emplace(files, file_, offset, size);
  if (archive.contains("byteorder") && archive.read_member("byteorder", 16) == "big") {
    throw Unsupported("it was saved on a big-endian machine");
  }
  if (!archive.contains("data.pkl")) {
    throw Unsupported("its format is unknown: it is a ZIP archive, but not one of torch.save's");
  }
  bytes_ = archive.read_member("data.pkl", kMaxPickleBytes);
  pickle_ = std::make_unique<Pickle>(bytes_);
}

// Five pickles (magic number, version, system, the object, storage keys), then each storage after
// its count of elements.
void TorchFile::open_plain(Files& files) {
  bytes_ = files.read_text(file_, 0, std::min(files.size(file_), kMaxPlainHeadBytes));
  if (bytes_.starts_with("version https"))
    throw Unsupported("it is only a Git LFS pointer (run git lfs pull)");
  // The magic number is a long of ten bytes, after the protocol and perhaps a frame.
  if (!bytes_.empty() && bytes_.substr(0, 16).find("\x8a\x0a\x6c\xfc") == std::string::npos) {
    throw Unsupported("its format is unknown: it doesn't start as a file of torch.save does");
  }
  ByteCursor head(bytes_);
  for (int skipped = 0; skipped < 3; ++skipped) head.take(Pickle(head.rest()).size());
  pickle_ = std::make_unique<Pickle>(head.rest());
  head.take(pickle_->size());
  const Pickle keys(head.rest());
  head.take(keys.size());

  std::map<std::string_view, size_t> widths;
  for (const PickleValue* id : pickle_->persistent_ids()) {
    if ((*id)[0].text == "storage") widths[(*id)[2].as_text()] = size_of(torch_dtype((*id)[1]));
  }
  uint64_t offset = bytes_.size() - head.rest().size();
  for (const PickleValue* key : keys.root().as_sequence()) {
    const auto width = widths.find(key->as_text());
    require(width != widths.end(), "it holds a storage that no tensor uses");
    const uint64_t count = ByteCursor(files.read_text(file_, offset, 8)).number(8);
    offset += 8;
    require(count <= (files.size(file_) - offset) / width->second, "it is cut short");
    storages_.emplace(key->text, CrcRecord{file_, offset, count * width->second, 0});
    offset += count * width->second;
  }
}

const CrcRecord& TorchFile::storage(std::string_view key) {
  if (const auto known = storages_.find(key); known != storages_.end()) return known->second;
  if (!archive_) throw Malformed("a tensor's storage is missing");
  return storages_.emplace(key, archive_->locate(fmt::format("data/{}", key))).first->second;
}

bool TorchFile::is_tensor(const PickleValue& value) { return tensor_arguments(value) != nullptr; }

FileTensor TorchFile::locate(const PickleValue& tensor) {
  const PickleValue* found = tensor_arguments(tensor);
  if (found == nullptr) {
    throw Unsupported("'{:.60}' stands where a plain tensor belongs", tensor.text);
  }
  const PickleValue& arguments = *found;
  require(arguments[0].kind == PickleValue::Kind::kPersistentId, "a tensor has no storage");
  const PickleValue& id = *arguments[0].arguments;  // "storage", class, key, device, size.
  // Newer element types have no storage class, and come as a seventh argument.
  const DType dtype = torch_dtype(id[1].text == "UntypedStorage" ? arguments[6] : id[1]);
  FileTensor located{file_, 0, dtype, arguments[2].as_shape(), arguments[3].as_shape()};
  require(located.shape.size() == located.strides.size(), "a tensor's strides don't fit its shape");
  if (element_count(located.shape) == 0) return located;

  const CrcRecord& record = storage(id[2].as_text());
  const auto capacity = static_cast<int64_t>(record.size / size_of(dtype));
  const int64_t start = arguments[1].as_integer();
  require(start >= 0 && start < capacity, "a tensor starts outside its storage");
  int64_t room = capacity - start - 1;
  for (size_t i = 0; i < located.shape.size(); ++i) {
    const int64_t steps = located.shape[i] - 1;
    if (steps == 0) continue;
    require(located.strides[i] >= 0 && located.strides[i] <= room / steps,
            "a tensor reaches outside its storage");
    room -= steps * located.strides[i];
  }
  require(element_count(located.shape) <= std::max(capacity, kMaxExpandedElements),
          "a tensor is far larger than its storage");
  located.offset = record.offset + (static_cast<uint64_t>(start) * size_of(dtype));
  return located;
}

std::vector<CrcRecord> TorchFile::records() const {
  std::vector<CrcRecord> records;
  for (const auto& [key, record] : storages_) {
    if (record.crc != 0) records.push_back(record);
  }
  return records;
}

StoredTensor whole_tensor(std::string name, const FileTensor& stored,
                          std::shared_ptr<Files> files) {
  const Piece piece = place_box(stored, Shape(stored.shape.size()), stored.shape);
  return {std::move(name), stored.shape, stored.dtype, std::move(files), {piece}};
}

void list_state_dict(const std::shared_ptr<Files>& files, FileId file, Catalog& catalog,
                     const std::string& state_key) {
  parse_file(*files, file, [&] {
    TorchFile saved(*files, file);
    const PickleValue* state = find_state_dict(saved.root(), state_key, files->describe(file));
    for (const auto& [name, value] : state->as_dict()) {
      // Modules may store any extra state. A sharded or quantised tensor mustn't go unnoticed.
      if (name->as_text().ends_with("_extra_state")) continue;
      if (value->kind != PickleValue::Kind::kObject &&
          name->text.find('.') == std::string_view::npos)
        continue;
      catalog.add(whole_tensor(std::string(name->text), saved.locate(*value), files));
    }
    for (const CrcRecord& record : saved.records()) catalog.add_record(record);
  });
}

}  // namespace riata
