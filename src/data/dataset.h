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
#include "data/classes.h"
#include "data/input_files.h"
#include "data/options.h"

namespace riata {

// Users ask for kReward as classify.
enum class Task { kCausal, kSft, kSeq2Seq, kMlm, kDpo, kKto, kClassify, kReward };
std::string_view task_name(Task task);
std::optional<Task> find_task(std::string_view name);
// Whether only some of an example's tokens are targets.
constexpr bool has_targets(Task task) { return task == Task::kSft || task == Task::kSeq2Seq; }
constexpr bool has_labels(Task task) { return task == Task::kKto || task == Task::kClassify; }
constexpr bool has_pairs(Task task) { return task == Task::kDpo || task == Task::kReward; }
// Whether its loss judges whole examples.
constexpr bool is_judged_task(Task task) { return has_labels(task) || has_pairs(task); }
constexpr bool has_flags(Task task) { return has_targets(task) || is_judged_task(task); }
constexpr bool needs_classifier(Task task) {
  return task == Task::kClassify || task == Task::kReward;
}

// GCC wrongly takes Split::kTrain to hide the step kTrain.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
enum class Split { kTrain, kEval };
#pragma GCC diagnostic pop
constexpr const char* split_name(Split split) { return split == Split::kTrain ? "train" : "eval"; }

// Whether the file holds a text for each example: its label, or a held-out one's reference.
constexpr bool has_texts(Task task, Split split) {
  return has_labels(task) || (has_targets(task) && split == Split::kEval);
}

// Only a judged task or a mixture needs the latest.
inline constexpr int64_t kDatasetVersion = 3;
// Starts a setting that was too long to store.
inline constexpr const char* kShortenedSetting = "a text with the hash ";

inline constexpr uint8_t kTargetFlag = 1;
inline constexpr uint8_t kSecondFlag = 2;

struct Example {
  std::vector<int32_t> tokens;
  // One flag a token. causal and mlm: all 1. sft: 1 on the tokens to predict, each from those
  // before it. seq2seq: 0 on the encoder's tokens, which come first, and 1 on the decoder's.
  // A pair's rejected sequence follows the chosen one, with kSecondFlag added. In a text to
  // classify, that is the second token type.
  std::vector<uint8_t> is_target;
  std::string label;  // as JSON
};

// The examples of a mixture's sources follow one another in each split.
struct SourceInfo {
  std::string name;
  int64_t examples = 0;
  int64_t held_out = 0;
  int64_t drawn = 0;  // in an epoch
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
  Classes classes;                  // of a classifier
  std::vector<SourceInfo> sources;  // none unless it is a mixture

  [[nodiscard]] int64_t version() const {
    return is_judged_task(task) || !sources.empty() ? kDatasetVersion : 2;
  }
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
  // The examples in an epoch, for which a mixture may repeat some and leave others out.
  [[nodiscard]] int64_t epoch_size() const;
  // The first `most` held-out examples, or of a mixture as many from the starts of its sources.
  [[nodiscard]] std::vector<int64_t> held_out(int64_t most) const;
  // The source of a held-out example of a mixture.
  // Empty unless it is a mixture.
  [[nodiscard]] std::string source_of(int64_t held_out_example) const;
  [[nodiscard]] int64_t total_tokens(Split split) const;
  // The tokens in an example, from one small read.
  [[nodiscard]] int64_t length(Split split, int64_t index) const;
  // Replaces the contents of `example`. Throws InputError if it fails its checksum.
  void read(Split split, int64_t index, Example& example) const;
  // The original text of a held-out example's target; empty for causal and mlm.
  [[nodiscard]] std::string reference(int64_t index) const { return text(Split::kEval, index); }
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
  [[nodiscard]] std::string text(Split split, int64_t index) const;
  void require_checksum(const Array& checksums, int64_t index, uint64_t sum) const;
  void verify(Split split, int64_t first, int64_t count) const;

  File file_;
  int64_t version_ = 0;
  DatasetInfo info_;
  std::array<Arrays, 2> splits_;
};

}  // namespace riata
