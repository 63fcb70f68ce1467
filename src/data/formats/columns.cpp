// Parquet and Arrow files, through Apache Arrow.
#include "data/formats/formats.h"

#ifndef RIATA_WITH_ARROW

namespace riata {

std::unique_ptr<FileRecords> open_columns(const InputFile& file, ByteRange /*range*/,
                                          const std::vector<std::string>& /*columns*/) {
  throw InputError(
      "{} needs Apache Arrow, and this Riata was built without it; save the data as "
      "JSONL, or build with -DRIATA_WITH_ARROW=ON",
      file.path.string());
}

}  // namespace riata

#else

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>

#include "text/utf8.h"

namespace riata {
namespace {

Datum to_value(const arrow::Array& array, int64_t row);

template <typename Array>
Datum text_at(const arrow::Array& array, int64_t row) {
  const std::string_view text = static_cast<const Array&>(array).GetView(row);
  if (text.size() > kMaxRecordBytes) {
    throw BadRecord("a field is longer than the limit of {} MiB; split it", kMaxRecordBytes >> 20);
  }
  require_utf8(text);
  return Datum::string(std::string(text));
}

template <typename Type>
Datum number_at(const arrow::Array& array, int64_t row) {
  const auto number = static_cast<const arrow::NumericArray<Type>&>(array).Value(row);
  if constexpr (std::is_floating_point_v<decltype(number)>) {
    return Datum::floating(number);
  } else {
    return Datum::integer(static_cast<int64_t>(number));
  }
}

template <typename Array>
Datum list_at(const arrow::Array& array, int64_t row) {
  const auto& lists = static_cast<const Array&>(array);
  const int64_t first = lists.value_offset(row);
  const int64_t count = lists.value_length(row);
  if (static_cast<size_t>(count) > kMaxRecordBytes / 2) throw BadRecord("a list is too long");
  std::vector<Datum> items;
  items.reserve(count);
  for (int64_t i = 0; i < count; ++i) items.push_back(to_value(*lists.values(), first + i));
  return Datum::list(std::move(items));
}

Datum struct_at(const arrow::StructArray& array, int64_t row) {
  std::vector<std::string> keys;
  std::vector<Datum> items;
  for (int i = 0; i < array.num_fields(); ++i) {
    keys.push_back(array.type()->field(i)->name());
    require_utf8(keys.back());
    items.push_back(to_value(*array.field(i), row));
  }
  return Datum::object(std::move(keys), std::move(items));
}

Datum to_value(const arrow::Array& array, int64_t row) {
  using arrow::Type;
  if (array.IsNull(row)) return Datum::null();
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY:
      return text_at<arrow::BinaryArray>(array, row);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return text_at<arrow::LargeBinaryArray>(array, row);
    case Type::STRING_VIEW:
      return text_at<arrow::BinaryViewArray>(array, row);
    case Type::BOOL:
      return Datum::boolean(static_cast<const arrow::BooleanArray&>(array).Value(row));
    case Type::INT8:
      return number_at<arrow::Int8Type>(array, row);
    case Type::INT16:
      return number_at<arrow::Int16Type>(array, row);
    case Type::INT32:
      return number_at<arrow::Int32Type>(array, row);
    case Type::INT64:
      return number_at<arrow::Int64Type>(array, row);
    case Type::UINT8:
      return number_at<arrow::UInt8Type>(array, row);
    case Type::UINT16:
      return number_at<arrow::UInt16Type>(array, row);
    case Type::UINT32:
      return number_at<arrow::UInt32Type>(array, row);
    case Type::UINT64:
      return number_at<arrow::UInt64Type>(array, row);
    case Type::FLOAT:
      return number_at<arrow::FloatType>(array, row);
    case Type::DOUBLE:
      return number_at<arrow::DoubleType>(array, row);
    case Type::LIST:
      return list_at<arrow::ListArray>(array, row);
    case Type::LARGE_LIST:
      return list_at<arrow::LargeListArray>(array, row);
    case Type::FIXED_SIZE_LIST:
      return list_at<arrow::FixedSizeListArray>(array, row);
    case Type::STRUCT:
      return struct_at(static_cast<const arrow::StructArray&>(array), row);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return to_value(*coded.dictionary(), coded.GetValueIndex(row));
    }
    case Type::EXTENSION: {
      const auto& extended = static_cast<const arrow::ExtensionArray&>(array);
      const Datum stored = to_value(*extended.storage(), row);
      const bool is_json = extended.extension_type()->extension_name() == "arrow.json";
      return is_json ? from_json(stored.as_string()) : stored;
    }
    default: {
      const auto scalar = array.GetScalar(row);
      if (!scalar.ok()) throw BadRecord("a field of type {} has no text", array.type()->ToString());
      std::string text = (*scalar)->ToString();
      require_utf8(text);
      return Datum::string(std::move(text));
    }
  }
}

// Turns record batches into records. A row's place in the file is in proportion to its number,
// within the stretch of bytes that its batch is taken to fill.
class BatchRecords : public FileRecords {
 public:
  BatchRecords(const InputFile& file, ByteRange range, std::vector<std::string> columns)
      : file_(file), range_(range), wanted_(std::move(columns)) {
    if (file.compression != Compression::kNone) {
      throw InputError("{} is Parquet or Arrow within gzip or zstd; unpack it", file.path.string());
    }
    input_ = take(arrow::io::ReadableFile::Open(file.path.string()));
  }

  bool next(Record& record) override {
    while (row_ >= end_row_) {
      batch_start_ += batch_ ? batch_->num_rows() : 0;
      batch_.reset();
      if (!load_batch()) return false;
    }
    const int64_t row = row_++;
    std::vector<Datum> values(names_.size(), Datum::null());
    for (size_t i = 0; i < names_.size(); ++i) {
      if (arrays_[i]) values[i] = to_value(*arrays_[i], row);
    }
    record.fields = Datum::object(names_, std::move(values));
    record.is_padded_with_nulls = true;
    return true;
  }

  [[nodiscard]] std::string place(size_t /*offset*/) const override {
    return fmt::format("row {}", batch_start_ + row_);
  }
  [[nodiscard]] uint64_t position() const override { return position_; }

 protected:
  // Calls use_batch, or returns false if no more rows lie in the range.
  virtual bool load_batch() = 0;

  void check(const arrow::Status& status) const {
    if (status.ok()) return;
    throw InputError("cannot read {}: {}; copy or save it again", file_.path.string(),
                     status.message());
  }

  template <typename T>
  T take(arrow::Result<T> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  void use_schema(const arrow::Schema& schema) {
    names_ = schema.field_names();
    for (const std::string& name : names_) {
      if (find_invalid_utf8(name) == std::string_view::npos) continue;
      check(arrow::Status::Invalid("a column's name is not UTF-8"));
    }
  }

  // The first of `rows`, which fill `stretch`, that lies at or after the byte `at`.
  static int64_t row_at(uint64_t at, ByteRange stretch, int64_t rows) {
    if (at >= stretch.end) return rows;
    if (at <= stretch.begin) return 0;
    return static_cast<int64_t>(scaled(at - stretch.begin, rows, stretch.end - stretch.begin));
  }

  void use_batch(std::shared_ptr<arrow::RecordBatch> batch, int64_t first, int64_t end,
                 uint64_t position) {
    batch_ = std::move(batch);
    row_ = std::max<int64_t>(first, 0);
    end_row_ = std::min(end, batch_->num_rows());
    position_ = position;
    arrays_.clear();
    for (const std::string& name : names_) {
      arrays_.push_back(wants(name) ? batch_->GetColumnByName(name) : nullptr);
      if (wants(name) && !arrays_.back()) {
        throw InputError("{} has two columns named \"{}\"; rename one", file_.path.string(), name);
      }
    }
  }

  [[nodiscard]] bool wants(std::string_view name) const { return is_wanted(name, wanted_); }
  [[nodiscard]] ByteRange range() const { return range_; }
  [[nodiscard]] uint64_t file_size() const { return file_.size; }
  [[nodiscard]] const std::shared_ptr<arrow::io::ReadableFile>& input() const { return input_; }
  [[nodiscard]] int64_t batch_start() const { return batch_start_; }
  void skip_rows(int64_t count) { batch_start_ += count; }

 private:
  InputFile file_;
  ByteRange range_;
  std::vector<std::string> wanted_;
  std::shared_ptr<arrow::io::ReadableFile> input_;
  std::vector<std::string> names_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::vector<std::shared_ptr<arrow::Array> > arrays_;  // null for a column that isn't wanted
  int64_t batch_start_ = 0;
  int64_t row_ = 0;
  int64_t end_row_ = 0;
  uint64_t position_ = 0;
};

// Reads only the wanted columns of the row groups that reach into the range, a page at a time.
class ParquetRecords : public BatchRecords {
 public:
  ParquetRecords(const InputFile& file, ByteRange range, const std::vector<std::string>& columns)
      : BatchRecords(file, range, columns) {
    constexpr int64_t kBatchRows = 128;
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    parquet::ArrowReaderProperties batches;
    batches.set_pre_buffer(false);
    batches.set_batch_size(kBatchRows);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(input(), pages));
    check(builder.properties(batches)->Build(&reader_));
    std::shared_ptr<arrow::Schema> schema;
    check(reader_->GetSchema(&schema));
    use_schema(*schema);

    const auto metadata = reader_->parquet_reader()->metadata();
    rows_ = metadata->num_rows();
    first_ = row_at(range.begin, {0, file.size}, rows_);
    end_ = row_at(range.end, {0, file.size}, rows_);
    std::vector<int> groups;
    int64_t start = 0;
    for (int group = 0; group < metadata->num_row_groups() && start < end_; ++group) {
      const int64_t count = metadata->RowGroup(group)->num_rows();
      start += count;
      if (start > first_) {
        groups.push_back(group);
      } else {
        skip_rows(count);
      }
    }
    std::vector<int> leaves;
    for (int leaf = 0; leaf < metadata->num_columns(); ++leaf) {
      if (wants(metadata->schema()->GetColumnRoot(leaf)->name())) leaves.push_back(leaf);
    }
    batches_ = take(reader_->GetRecordBatchReader(groups, leaves));
  }

 protected:
  bool load_batch() override {
    if (batch_start() >= end_) return false;
    auto batch = take(batches_->Next());
    if (!batch) check(arrow::Status::Invalid("it has fewer rows than it says"));
    use_batch(std::move(batch), first_ - batch_start(), end_ - batch_start(),
              scaled(file_size(), batch_start(), rows_));
    return true;
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  int64_t rows_ = 0;
  int64_t first_ = 0;
  int64_t end_ = 0;
};

// Arrow's stream format, which `datasets` writes, and its file format, also called Feather.
class ArrowRecords : public BatchRecords {
 public:
  ArrowRecords(const InputFile& file, ByteRange range, const std::vector<std::string>& columns)
      : BatchRecords(file, range, columns) {
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.use_threads = false;
    if (take(input()->Read(6))->ToString() == "ARROW1") {
      indexed_ = take(arrow::ipc::RecordBatchFileReader::Open(input(), options));
    } else {
      check(input()->Seek(0));
      stream_ = take(arrow::ipc::RecordBatchStreamReader::Open(input(), options));
    }
    use_schema(indexed_ ? *indexed_->schema() : *stream_->schema());
  }

 protected:
  bool load_batch() override {
    if (stretch_.end >= range().end) return false;
    std::shared_ptr<arrow::RecordBatch> batch;
    if (stream_) {
      batch = take(stream_->Next());
      stretch_ = {stretch_.end, static_cast<uint64_t>(take(input()->Tell()))};
    } else if (const int count = indexed_->num_record_batches(); next_index_ < count) {
      batch = take(indexed_->ReadRecordBatch(next_index_++));
      stretch_ = {stretch_.end, scaled(file_size(), next_index_, count)};
    }
    if (!batch) return false;
    const int64_t first = row_at(range().begin, stretch_, batch->num_rows());
    const int64_t end = row_at(range().end, stretch_, batch->num_rows());
    // The arrays are the file's own bytes, which nothing has checked yet.
    check(first < end ? batch->ValidateFull() : batch->Validate());
    use_batch(std::move(batch), first, end, stretch_.begin);
    return true;
  }

 private:
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  int next_index_ = 0;
  ByteRange stretch_;
};

}  // namespace

std::unique_ptr<FileRecords> open_columns(const InputFile& file, ByteRange range,
                                          const std::vector<std::string>& columns) {
  if (file.format == FileFormat::kArrow)
    return std::make_unique<ArrowRecords>(file, range, columns);
  try {
    return std::make_unique<ParquetRecords>(file, range, columns);
  } catch (const parquet::ParquetException& error) {
    throw InputError("cannot read {}: {}; copy or save it again", file.path.string(), error.what());
  }
}

}  // namespace riata

#endif
