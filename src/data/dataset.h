// Reads data.h5, the tokens that riata-preprocess wrote. docs/data.md describes the format.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "data/input_files.h"
#include "data/options.h"

namespace riata {

enum class Task { kCausal, kSft, kSeq2Seq, kMlm };
std::string_view task_name(Task task);
std::optional<Task> find_task(std::string_view name);
// Whether only some of an example's tokens are targets.
constexpr bool has_targets(Task task) { return task == Task::kSft || task == Task::kSeq2Seq; }

// GCC wrongly takes Split::kTrain to hide the step kTrain.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
enum class Split { kTrain, kEval };
#pragma GCC diagnostic pop
constexpr const char* split_name(Split split) { return split == Split::kTrain ? "train" : "eval"; }

inline constexpr int64_t kDatasetVersion = 2;
// Starts a setting that was too long to store.
inline constexpr const char* kShortenedSetting = "a text with the hash ";

struct Example {
  std::vector<int32_t> tokens;
  // One flag a token. causal and mlm: all 1. sft: 1 on the tokens to predict, each from those
  // before it. seq2seq: 0 on the encoder's tokens, which come first, and 1 on the decoder's.
  std::vector<uint8_t> is_target;
};

// What a dataset says of itself.
struct DatasetInfo {
  Task task = Task::kCausal;
  std::string tokenizer_fingerprint;
  std::string fingerprint;  // of the arrays alone
  int32_t max_token_id = 0;
  int64_t longest_example = 0;
  // What it was made from, by which riata-preprocess knows that its work is done.
  Settings settings;         // options, and hashes of the input files' contents
  std::string inputs_stamp;  // a hash of the input files' sizes and times
  std::vector<std::string> losses;
};

// Refused by name, and never taken for a damaged file that may be replaced.
class NewerDataset : public InputError {
 public:
  using InputError::InputError;
};

// HDF5 is used only to open the file, so any thread may call any method.
class Dataset {
 public:
  // Takes no lock. Throws InputError for a missing, half-written, damaged or newer file.
  explicit Dataset(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const DatasetInfo& info() const { return info_; }
  // Version 1 has no checksums.
  [[nodiscard]] int64_t version() const { return version_; }

  // The number of examples, which may be 0.
  [[nodiscard]] int64_t size(Split split) const;
  [[nodiscard]] int64_t total_tokens(Split split) const;
  // The tokens in an example, from one small read.
  [[nodiscard]] int64_t length(Split split, int64_t index) const;
  // Replaces the contents of `example`. Throws InputError if it fails its checksum.
  void read(Split split, int64_t index, Example& example) const;
  // The original text of a held-out example's target; empty for causal and mlm.
  [[nodiscard]] std::string reference(int64_t index) const;
  // Reads a part of all the examples, and says whether they pass their checksums.
  [[nodiscard]] bool is_whole(Portion part) const;

 private:
  // An array's place in the file, in bytes, and its number of elements.
  struct Array {
    uint64_t start = 0;
    int64_t size = 0;
  };
  struct Arrays {
    Array tokens, offsets, is_target, checksums, references, reference_offsets, reference_checksums;
  };

  [[nodiscard]] const Arrays& arrays(Split split) const {
    return splits_.at(static_cast<size_t>(split));
  }
  // The first element and the number of elements that `offsets` give an example within `data`.
  [[nodiscard]] std::array<int64_t, 2> locate(const Array& offsets, const Array& data,
                                              int64_t index) const;
  template <typename T>
  [[nodiscard]] std::vector<T> elements(const Array& array, int64_t first, int64_t count) const;
  void require_checksum(const Array& checksums, int64_t index, uint64_t sum) const;
  void verify(Split split, int64_t first, int64_t count) const;

  File file_;
  int64_t version_ = 0;
  DatasetInfo info_;
  std::array<Arrays, 2> splits_;
};

}  // namespace riata
