#include "data/records.h"

#include <algorithm>
#include <utility>

#include "data/formats/formats.h"

namespace riata {
namespace {

std::unique_ptr<FileRecords> open_records(const InputFile& file, ByteRange range,
                                          const ReadOptions& options) {
  switch (file.format) {
    case FileFormat::kText:
      return options.passages ? open_passages(file, range) : open_lines(file, range);
    case FileFormat::kJson:
      return open_json(file, range, options.columns);
    case FileFormat::kCsv:
    case FileFormat::kTsv:
      return open_table(file, range, options.columns);
    default:
      return open_columns(file, range, options.columns);
  }
}

}  // namespace

RecordReader::RecordReader(std::vector<InputFile> files, Portion part,
                           std::vector<ReadOptions> options)
    : files_(std::move(files)), ranges_(share_of(files_, part)), options_(std::move(options)) {}

RecordReader::~RecordReader() = default;

bool RecordReader::read_next(const std::function<void(const Record&)>& use) {
  while (file_ < files_.size()) {
    const ByteRange range = ranges_[file_];
    if (!records_ && range.begin < range.end) {
      records_ = open_records(files_[file_], range, options_.at(files_[file_].source));
    }
    try {
      if (Record record; records_ && records_->next(record)) {
        record.source = files_[file_].source;
        use(record);
        return true;
      }
      records_.reset();
      bytes_in_earlier_files_ += range.end - range.begin;
      ++file_;
    } catch (const WrongKind& fault) {
      throw InputError("{}, {}: {}", files_[file_].path.string(), records_->place(0), fault.what());
    } catch (const BadRecord& fault) {
      // Finding the line means reading the file again, so only the first fault gets one.
      if (skipped_++ > 0) continue;
      first_skipped_ = fmt::format("{}, {}: {}", files_[file_].path.string(),
                                   records_->place(fault.offset()), fault.what());
      if (!options_.front().skip_bad_records) {
        throw InputError("{}; or pass over such records with --skip-bad-records", first_skipped_);
      }
    }
  }
  return false;
}

uint64_t RecordReader::bytes_read() const {
  if (!records_) return bytes_in_earlier_files_;
  const auto [begin, end] = ranges_[file_];
  return bytes_in_earlier_files_ + std::clamp(records_->position(), begin, end) - begin;
}

}  // namespace riata
