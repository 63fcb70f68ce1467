// The files that --train-file and --eval-file name, and how to tell that they have changed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/files.h"

namespace riata {

enum class FileFormat : uint8_t { kText, kJson, kCsv, kTsv, kParquet, kArrow };
enum class Compression : uint8_t { kNone, kGzip, kZstd };

struct InputFile {
  fs::path path;
  FileFormat format = FileFormat::kText;
  Compression compression = Compression::kNone;
  uint64_t size = 0;
  uint64_t stamp = 0;  // changes whenever the file is written or replaced
  size_t source = 0;   // of a mixture
};

// One of `count` equal parts of some work.
struct Portion {
  int index = 0;
  int count = 1;
};

// A range of a file's bytes, as they lie on disk. A record belongs to the range that it starts in.
struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct Listing {
  // Passes over linked folders, and knows JSON only by its name or a first {".
  bool as_in_first_release = false;
  // May change what a folder gives. Is also told how many of its entries were passed over.
  std::function<void(const fs::path&, std::vector<fs::path>&, int64_t)> in_folder;
};

// Expands globs and folders, each in the order of its names. Throws InputError for a name that
// matches nothing.
std::vector<InputFile> find_input_files(const std::vector<std::string>& names,
                                        const Listing& listing = {});

uint64_t total_bytes(const std::vector<InputFile>& files);

// With the files laid end to end, the range of each that falls to `part`.
std::vector<ByteRange> share_of(const std::vector<InputFile>& files, Portion part);

// The sum of this over all parts is a hash of the files' formats and contents.
uint64_t hash_contents(const std::vector<InputFile>& files, Portion part);

// value * numerator / denominator, rounded down, without overflow.
inline uint64_t scaled(uint64_t value, uint64_t numerator, uint64_t denominator) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(value) * numerator / denominator);
}

}  // namespace riata
