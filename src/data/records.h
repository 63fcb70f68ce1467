// One rank's share of the records in some files, whatever their format, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/input_files.h"
#include "text/templates/datum.h"

namespace riata {

inline constexpr size_t kMaxRecordBytes = size_t{64} << 20;

// An object with fields, or some plain text. All its text is valid UTF-8.
struct Record {
  Datum fields;           // undefined for plain text
  std::string_view text;  // a line without its ending, or a passage
  // Whether a passage has more of its file before it, and after it.
  bool continues = false;
  bool is_continued = false;
  // In Parquet and Arrow, an object has the members that any other in its place has, as nulls.
  bool is_padded_with_nulls = false;
  size_t source = 0;  // its file's
};

// A record that shows the whole input to be of another kind, so it is never skipped.
class WrongKind : public BadRecord {
 public:
  using BadRecord::BadRecord;
};

struct ReadOptions {
  // The fields that may be used. They identify a table's header, and other columns may read as
  // null.
  std::vector<std::string> columns;
  // Plain text comes in passages that keep their newlines, instead of in non-blank lines. They are
  // cut at the end of a word, in the same places however many ranks read them.
  bool passages = false;
  bool skip_bad_records = false;
};

class FileRecords;

// The parts' records, one part after another, are the files' records in order.
class RecordReader {
 public:
  // There are options for each source.
  RecordReader(std::vector<InputFile> files, Portion part, std::vector<ReadOptions> options);
  RecordReader(std::vector<InputFile> files, Portion part, const ReadOptions& options)
      : RecordReader(std::move(files), part, std::vector{options}) {}
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;
  ~RecordReader();

  // Calls `use` with the next record; false if there is none. A broken record, or one for which
  // `use` throws BadRecord, is an InputError with its file and line, unless such are skipped.
  bool read_next(const std::function<void(const Record&)>& use);

  [[nodiscard]] int64_t skipped() const { return skipped_; }
  // The place and the fault of the first record that was skipped.
  [[nodiscard]] const std::string& first_skipped() const { return first_skipped_; }
  // The bytes of this part, as they lie on disk, that have been read.
  [[nodiscard]] uint64_t bytes_read() const;

 private:
  std::vector<InputFile> files_;
  std::vector<ByteRange> ranges_;
  std::vector<ReadOptions> options_;
  size_t file_ = 0;
  std::unique_ptr<FileRecords> records_;
  uint64_t bytes_in_earlier_files_ = 0;
  int64_t skipped_ = 0;
  std::string first_skipped_;
};

}  // namespace riata
