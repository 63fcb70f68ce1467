// JSON files whose records are not one to a line.
#include <algorithm>

#include "data/formats/formats.h"

namespace riata {
namespace {

// Finds where each record ends by its brackets and quotes, and parses only those in the range.
class JsonRecords : public TextRecords {
 public:
  JsonRecords(const InputFile& file, ByteRange range, std::vector<std::string> columns)
      : TextRecords(file, range), columns_(std::move(columns)) {
    is_array_ = peek() == '[';
    if (is_array_) source().advance(1);
  }

  // Whether the file looks like JSONL instead: its first line doesn't open an indented object.
  bool is_by_lines() {
    if (is_array_) return false;
    const std::string_view head = source().window();
    const std::string_view line = trim(head.substr(0, head.find_first_of("\r\n")));
    return line.size() == head.size() || !(line.ends_with('{') || line.ends_with('['));
  }

  bool next(Record& record) override {
    while (find_record() && !source().is_past_range(record_start())) {
      const size_t size = measure_record();
      const std::string_view text = source().window().substr(0, size);
      source().advance(size);
      if (source().is_before_range(record_start())) continue;
      require_utf8(text);
      record.fields = parse_record(text, columns_);
      return true;
    }
    return false;
  }

 private:
  static constexpr int kEnd = -1;

  // Skips white space, and returns the byte after it.
  int peek() {
    for (; source().grow_to(1); source().advance(1)) {
      const char c = source().window().front();
      if (c != ' ' && c != '\n' && c != '\r' && c != '\t') return static_cast<unsigned char>(c);
    }
    return kEnd;
  }

  bool find_record() {
    if (peek() == ',') source().advance(1);
    const int first = peek();
    start_record();
    if (first == kEnd && is_array_)
      refuse("the JSON array is never closed; is the file cut short?");
    if (first != ']' || !is_array_) return first != kEnd;
    source().advance(1);
    is_array_ = false;
    if (peek() == kEnd) return false;
    start_record();
    refuse("more follows the JSON array; keep one array, or one object on each line");
  }

  size_t measure_record() {
    int depth = 0;
    bool in_string = false;
    size_t at = 0;
    while (source().grow_to(at + 1)) {
      for (const std::string_view text = source().window(); at < text.size(); ++at) {
        const char c = text[at];
        if (in_string) {
          if (c == '\\') ++at;
          if (c == '\n') refuse("a string in this record runs past its line; check its quotes");
          in_string = c != '"';
        } else if (depth == 0 && at > 0 && (c == ',' || c == ']')) {
          return at;
        } else if (c == '"') {
          in_string = true;
        } else if (c == '{' || c == '[') {
          ++depth;
        } else if ((c == '}' || c == ']') && --depth <= 0) {
          return at + 1;
        }
      }
      if (at > kMaxRecordBytes) {
        refuse(
            fmt::format("the record is longer than the limit of {} MiB; the file should be an "
                        "array of records, or have one on each line",
                        kMaxRecordBytes >> 20));
      }
    }
    refuse("the record is never closed; check its brackets, and that the file isn't cut short");
  }

  std::vector<std::string> columns_;
  bool is_array_ = false;
};

// Several texts or lists, as a dict of lists or pandas' to_json() has for each column.
bool is_column(const Datum& value) {
  const auto cells = value.items();
  if (cells.size() < 2) return false;
  if (value.is_object()) {
    return std::ranges::all_of(value.keys(), [](const std::string& key) {
      return key.find_first_not_of("0123456789") == std::string::npos;
    });
  }
  return cells[0].is_string() || cells[0].is_list();
}

bool is_table(const Datum& record) {
  return std::ranges::any_of(record.items(), is_column) &&
         std::ranges::all_of(record.items(), [](const Datum& value) {
           return value.is_null() || value.items().size() >= 2;
         });
}

}  // namespace

Datum TextRecords::parse_record(std::string_view json, const std::vector<std::string>& columns) {
  Datum value = from_json(json, [&](std::string_view key) { return is_wanted(key, columns); });
  // Less than any record takes, so this one is the file's only.
  constexpr size_t kMostSpace = 8;
  if (record_start() < kMostSpace && is_table(value) && !source().grow_to(kMostSpace) &&
      trim(source().window()).empty()) {
    throw WrongKind(
        "the file is one object with a list for each column; save a record for each row, as "
        "pandas does with orient='records'");
  }
  if (value.is_object()) return value;
  if (value.is_string()) return Datum::object({"text"}, {value});
  throw BadRecord("the record is {}; make it a JSON object", describe(value));
}

std::unique_ptr<FileRecords> open_json(const InputFile& file, ByteRange range,
                                       const std::vector<std::string>& columns) {
  auto records = std::make_unique<JsonRecords>(file, range, columns);
  if (records->is_by_lines()) return open_lines(file, range, columns);
  return records;
}

}  // namespace riata
