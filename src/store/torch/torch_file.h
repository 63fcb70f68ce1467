// What torch.save writes: a pickle whose tensors point at storages beside it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/catalog.h"
#include "store/torch/pickle.h"
#include "store/torch/zip.h"

namespace riata {

// Reads the pickle and the directory, but no tensor's values. Throws Malformed.
class TorchFile {
 public:
  // A whole file: a ZIP archive, or the plain format from before PyTorch 1.6.
  TorchFile(Files& files, FileId file);
  // A ZIP archive inside a file, as distributed checkpoints hold them.
  TorchFile(Files& files, FileId file, uint64_t offset, uint64_t size);

  [[nodiscard]] FileId file() const { return file_; }
  [[nodiscard]] const PickleValue& root() const { return pickle_->root(); }
  [[nodiscard]] static bool is_tensor(const PickleValue& value);
  FileTensor locate(const PickleValue& tensor);

  // The storages of the tensors located so far, where they have a checksum.
  [[nodiscard]] std::vector<CrcRecord> records() const;

 private:
  void open_archive(Files& files, uint64_t offset, uint64_t size);
  void open_plain(Files& files);
  const CrcRecord& storage(std::string_view key);

  FileId file_;
  std::optional<ZipArchive> archive_;
  std::string bytes_;
  std::unique_ptr<Pickle> pickle_;
  std::map<std::string, CrcRecord, std::less<>> storages_;
};

// A tensor that is whole in one place.
StoredTensor whole_tensor(std::string name, const FileTensor& stored, std::shared_ptr<Files> files);

// Adds the tensors of a saved state dict, such as pytorch_model.bin. It may lie within other
// dictionaries: under `state_key` or, if that is empty, wherever it is found.
void list_state_dict(const std::shared_ptr<Files>& files, FileId file, Catalog& catalog,
                     const std::string& state_key = "");

}  // namespace riata
