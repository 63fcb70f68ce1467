// What the fuzzers of src/store share.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <initializer_list>

#include "store/reader.h"
#include "temporary_folder.h"

namespace riata {

inline constexpr std::string_view kNextFile = "\n--next file--\n";

// Cuts the input at kNextFile, and makes a folder of the parts under `names`.
inline std::shared_ptr<Files> make_files(std::string_view input,
                                         std::initializer_list<const char*> names) {
  static const TemporaryFolder folder;
  for (const char* name : names) {
    const std::string_view part = input.substr(0, input.find(kNextFile));
    input.remove_prefix(std::min(input.size(), part.size() + kNextFile.size()));
    fs::remove(folder.path() / name);  // Emptying a file in place would make ext4 flush it.
    if (part.empty()) continue;
    File(folder.path() / name, File::Mode::kCreate).write_at(0, part.data(), part.size());
  }
  return std::make_shared<Files>(std::vector{folder.path()}, 0);
}

// Whatever `list` accepts must come out of the reader whole and in order.
inline int list_and_read(const std::function<Catalog()>& list) {
  try {
    const Catalog catalog = list();
    PieceReader reader;
    for (const StoredTensor& tensor : catalog.tensors()) {
      const DType dtype = is_convertible(tensor.dtype) ? DType::kF16 : tensor.dtype;
      const int64_t count = std::min<int64_t>(tensor.count(), 10'000);
      int64_t next = tensor.count() - count;
      reader.stream(tensor, next, count, dtype, [&](int64_t at, auto bytes) {
        if (at != next) std::abort();
        next += static_cast<int64_t>(bytes.size() / size_of(dtype));
      });
      if (next != tensor.count()) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}

}  // namespace riata
