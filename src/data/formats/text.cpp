// Files that are read by lines or by passages.
#include <algorithm>
#include <cctype>

#include "data/formats/formats.h"
#include "text/utf8.h"

namespace riata {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

BadRecord invalid_utf8() { return BadRecord("invalid UTF-8; save the file as UTF-8"); }

// Two memchr calls are much faster than find_first_of; short spans keep either from running far.
size_t find_line_end(std::string_view text, size_t from) {
  constexpr size_t kSpan = 1024;
  for (; from < text.size(); from += kSpan) {
    const std::string_view span = text.substr(from, kSpan);
    const size_t newline = span.find('\n');
    const size_t end = std::min(newline, span.substr(0, newline).find('\r'));
    if (end != kNone) return from + end;
  }
  return kNone;
}

// A range owns the first line of the file, and each line whose preceding line end it holds. CRLF
// counts as two line ends with a blank line between them.
class LineRecords : public TextRecords {
 public:
  LineRecords(const InputFile& file, ByteRange range, std::vector<std::string> columns)
      : TextRecords(file, range),
        columns_(std::move(columns)),
        is_json_(file.format == FileFormat::kJson) {
    if (range.begin == 0) return;
    source().skip_to_range();
    is_within_line_ = true;
  }

  bool next(Record& record) override {
    std::string_view line;
    do {
      if (is_within_line_) skip_line();
      if (is_done_ || !source().grow_to(1)) return false;
      line = take_line();
    } while (trim(line).empty());
    require_utf8(line);
    if (is_json_) {
      record.fields = parse_record(line, columns_);
    } else {
      record.text = line;
    }
    return true;
  }

 private:
  // Moves past the first `size` bytes of the window, and past the line end if one follows them.
  void pass(size_t size) {
    is_within_line_ = size == source().window().size();
    source().advance(is_within_line_ ? size : size + 1);
    is_done_ = source().is_past_range(source().offset() - 1);
  }

  void skip_line() {
    while (is_within_line_ && !is_done_ && source().grow_to(1)) {
      pass(std::min(find_line_end(source().window(), 0), source().window().size()));
    }
  }

  std::string_view take_line() {
    start_record();
    size_t end = find_line_end(source().window(), 0);
    while (end == kNone) {
      const size_t searched = source().window().size();
      if (searched > kMaxRecordBytes || !source().grow()) break;
      end = find_line_end(source().window(), searched);
    }
    std::string_view line = source().window().substr(0, end);
    pass(line.size());
    if (line.size() > kMaxRecordBytes) {
      throw BadRecord("the line is longer than the limit of {} MiB; {}", kMaxRecordBytes >> 20,
                      is_json_ ? "split the record" : "break it up, or use --concatenate");
    }
    // Files that were joined with cat keep their marks.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    return line;
  }

  std::vector<std::string> columns_;
  bool is_json_;
  bool is_within_line_ = false;
  bool is_done_ = false;
};

// A passage runs from the first cut after one multiple of kStride to the first after the next.
class PassageRecords : public TextRecords {
 public:
  PassageRecords(const InputFile& file, ByteRange range) : TextRecords(file, range) {
    if (range.begin == 0) return;
    mark_ = (source().skip_to_range() + kStride - 1) / kStride * kStride;
    source().skip_to(mark_);
    source().advance(find_cut(0));
  }

  bool next(Record& record) override {
    if (!is_open_ && !take_passage()) return false;
    // A bad line is reported and left out, and the next call goes on with the same passage.
    while (!unchecked_.empty()) {
      const size_t bad = find_invalid_utf8(unchecked_);
      if (bad == kNone) break;
      const size_t line = unchecked_.find_last_of("\r\n", bad) + 1;
      const size_t at = passage_size_ - unchecked_.size() + bad;
      append(unchecked_.substr(0, line));
      size_t end = std::min(find_line_end(unchecked_, bad), unchecked_.size() - 1);
      if (unchecked_.substr(end, 2) == "\r\n") ++end;
      unchecked_.remove_prefix(end + 1);
      throw invalid_utf8().at(at);
    }
    append(unchecked_);
    is_open_ = false;
    record.text = text_;
    record.continues = mark_ > kStride;
    record.is_continued = is_continued_;
    return true;
  }

 private:
  static constexpr size_t kStride = size_t{256} << 10;
  static constexpr size_t kReach = kStride / 4;

  // The first place after `from` where no tokenizer joins the two sides: white space after a letter
  // or digit. Failing that, white space after any word, or else any start of a character.
  size_t find_cut(size_t from) {
    const bool has_more = source().grow_to(from + kReach + 1);
    const std::string_view text = source().window().substr(0, from + kReach);
    size_t after_word = kNone;
    for (size_t at = from + 1; at < text.size(); ++at) {
      if (!is_space(text[at]) || is_space(text[at - 1])) continue;
      if (std::isalnum(static_cast<unsigned char>(text[at - 1])) != 0) return at;
      after_word = std::min(after_word, at);
    }
    if (!has_more) return text.size();
    if (after_word != kNone) return after_word;
    size_t at = from + 1;
    while (at < from + 4 && is_utf8_continuation(text[at])) ++at;
    return text[at - 1] == '\r' && text[at] == '\n' ? at + 1 : at;
  }

  bool take_passage() {
    if (!source().grow_to(1) || source().is_past_range(mark_)) return false;
    mark_ += kStride;
    start_record();
    passage_size_ = find_cut(mark_ - source().offset());
    is_continued_ = source().window().size() > passage_size_;
    unchecked_ = source().window().substr(0, passage_size_);
    source().advance(passage_size_);
    text_.clear();
    is_open_ = true;
    return true;
  }

  // Every line end becomes "\n".
  void append(std::string_view text) {
    for (size_t at = text.find('\r'); at != kNone; at = text.find('\r')) {
      text_ += text.substr(0, at);
      text.remove_prefix(at + 1);
      if (!text.starts_with('\n')) text_ += '\n';
    }
    text_ += text;
  }

  uint64_t mark_ = 0;  // the multiple of kStride that the next passage follows
  bool is_open_ = false;
  bool is_continued_ = false;
  size_t passage_size_ = 0;
  std::string_view unchecked_;
  std::string text_;
};

}  // namespace

TextRecords::TextRecords(const InputFile& file, ByteRange range)
    : file_(file), source_(file, range) {
  source_.grow();
  const std::string_view head = source_.window();
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF") ||
      std::ranges::count(head.substr(0, 4), '\0') >= 2) {
    refuse("the file is UTF-16, UTF-32 or binary; save it as UTF-8");
  }
  if (head.starts_with(kByteOrderMark)) source_.advance(kByteOrderMark.size());
}

std::string TextRecords::place(size_t offset) const {
  return fmt::format("line {}", line_at(file_, record_start_ + offset));
}

void TextRecords::refuse(std::string_view fault) const {
  throw InputError("{}, {}: {}", file_.path.string(), TextRecords::place(0), fault);
}

void require_utf8(std::string_view text) {
  if (const size_t bad = find_invalid_utf8(text); bad != kNone) throw invalid_utf8().at(bad);
}

bool is_wanted(std::string_view name, const std::vector<std::string>& columns) {
  return std::ranges::any_of(columns, [&](const std::string& c) { return same_name(name, c); });
}

std::unique_ptr<FileRecords> open_lines(const InputFile& file, ByteRange range,
                                        const std::vector<std::string>& columns) {
  return std::make_unique<LineRecords>(file, range, columns);
}

std::unique_ptr<FileRecords> open_passages(const InputFile& file, ByteRange range) {
  return std::make_unique<PassageRecords>(file, range);
}

}  // namespace riata
