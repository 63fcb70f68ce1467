// JSON files whose records are not one to a line.
#include "data/formats/formats.h"

namespace riata {
namespace {

// Finds where each record ends by its brackets and quotes, and parses only those in the range.
class JsonRecords : public TextRecords {
 public:
  JsonRecords(const InputFile& file, ByteRange range) : TextRecords(file, range) {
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
      record.fields = parse_record(text);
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

  bool is_array_ = false;
};

}  // namespace

Datum parse_record(std::string_view json) {
  Datum value = from_json(json);
  if (value.is_object()) return value;
  if (value.is_string()) return Datum::object({"text"}, {value});
  throw BadRecord("the record is {}; make it a JSON object", describe(value));
}

std::unique_ptr<FileRecords> open_json(const InputFile& file, ByteRange range) {
  auto records = std::make_unique<JsonRecords>(file, range);
  if (records->is_by_lines()) return open_lines(file, range);
  return records;
}

}  // namespace riata
