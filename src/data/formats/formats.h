// The readers behind RecordReader, one for each file format.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/byte_source.h"
#include "data/records.h"

namespace riata {

// The records that start in one range of one file.
class FileRecords {
 public:
  FileRecords() = default;
  FileRecords(const FileRecords&) = delete;
  FileRecords& operator=(const FileRecords&) = delete;
  virtual ~FileRecords() = default;

  // False at the end. After a BadRecord it may be called again; any other error is final.
  virtual bool next(Record& record) = 0;
  // "line 7" or "row 7", for the byte at `offset` in the last record.
  [[nodiscard]] virtual std::string place(size_t offset) const = 0;
  // How far the file has been read, as it lies on disk.
  [[nodiscard]] virtual uint64_t position() const = 0;
};

// What the formats that are text have in common. Starts after any byte-order mark.
class TextRecords : public FileRecords {
 public:
  TextRecords(const InputFile& file, ByteRange range);

  [[nodiscard]] std::string place(size_t offset) const override;
  [[nodiscard]] uint64_t position() const override { return source_.position(); }

 protected:
  ByteSource& source() { return source_; }
  // Notes that a record starts `offset` bytes into the window.
  void start_record(size_t offset = 0) { record_start_ = source_.offset() + offset; }
  [[nodiscard]] uint64_t record_start() const { return record_start_; }
  // For a fault in the current record after which the next one can't be found.
  [[noreturn]] void refuse(std::string_view fault) const;
  // The JSON record that the window has just passed. A bare string is taken as its "text" field,
  // and fields that aren't `columns` as null. Throws BadRecord.
  Datum parse_record(std::string_view json, const std::vector<std::string>& columns);

 private:
  InputFile file_;
  ByteSource source_;
  uint64_t record_start_ = 0;
};

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Throws BadRecord.
void require_utf8(std::string_view text);
// Whether `name` is one of ReadOptions' columns.
bool is_wanted(std::string_view name, const std::vector<std::string>& columns);

// Plain text, or JSONL if the file's format is JSON.
std::unique_ptr<FileRecords> open_lines(const InputFile& file, ByteRange range,
                                        const std::vector<std::string>& columns = {});
std::unique_ptr<FileRecords> open_passages(const InputFile& file, ByteRange range);
// JSONL, a JSON array, or indented objects one after another.
std::unique_ptr<FileRecords> open_json(const InputFile& file, ByteRange range,
                                       const std::vector<std::string>& columns);
// CSV and TSV.
std::unique_ptr<FileRecords> open_table(const InputFile& file, ByteRange range,
                                        const std::vector<std::string>& columns);
// Parquet and Arrow.
std::unique_ptr<FileRecords> open_columns(const InputFile& file, ByteRange range,
                                          const std::vector<std::string>& columns);

}  // namespace riata
