// CSV and TSV, as RFC 4180 has them and as spreadsheets save them.
#include <algorithm>
#include <utility>

#include "data/formats/formats.h"
#include "text/utf8.h"

namespace riata {
namespace {

constexpr size_t kMaxColumns = 100'000;

struct Row {
  std::vector<std::string> cells;
  size_t size = 0;  // in bytes, with the line end
  bool ends_in_crlf = false;
  std::string_view fault;
  bool is_endless = false;  // so the next row can't be found

  [[nodiscard]] size_t filled_cells() const {
    return std::ranges::count_if(cells, [](const std::string& c) { return !trim(c).empty(); });
  }
};

struct Header {
  Row row;
  size_t start = 0;
  size_t named = 0;  // of the wanted columns
  size_t filled = 0;
};

// Splits off the row that starts some way into a source's window, without moving the window.
class RowScanner {
 public:
  RowScanner(ByteSource& source, char separator, size_t limit, bool is_spaced = false)
      : source_(source), separator_(separator), limit_(limit), is_spaced_(is_spaced) {}

  Row scan(size_t start) {
    Row row;
    at_ = start;
    while (true) {
      read_cell(row, row.cells.emplace_back());
      if (byte() != separator_) break;
      ++at_;
      if (is_spaced_ && byte() == ' ') ++at_;
      if (row.cells.size() < kMaxColumns) continue;
      row.fault = "the row has more than 100,000 cells; check the file's line ends";
      row.cells.pop_back();
    }
    if (at_ >= limit_) {
      row.fault = "the row is longer than the limit of 64 MiB; check its quotes";
      row.is_endless = true;
    }
    const bool ends_in_cr = byte() == '\r';
    if (ends_in_cr) ++at_;
    if (byte() == '\n') {
      row.ends_in_crlf = ends_in_cr;
      ++at_;
    }
    row.size = at_ - start;
    return row;
  }

 private:
  static constexpr int kEnd = -1;

  int byte() {
    if (at_ >= limit_ || !source_.grow_to(at_ + 1)) return kEnd;
    return static_cast<unsigned char>(source_.window()[at_]);
  }

  bool at_cell_end() {
    const int c = byte();
    return c == separator_ || c == '\n' || c == '\r' || c == kEnd;
  }

  void skip_spaces() {
    while (byte() == ' ') ++at_;
  }

  void read_cell(Row& row, std::string& cell) {
    const size_t start = at_;
    skip_spaces();
    if (byte() == '"') {
      const bool is_closed = read_quoted(cell);
      skip_spaces();
      if (is_closed && at_cell_end()) return;
      // Many programs write TSV with no quoting, so there the quote is taken as text.
      if (separator_ != '\t') {
        row.fault = is_closed ? "text follows a closing quote; write a quote within a cell twice"
                              : "a quote is never closed; write a quote within a cell twice";
      }
    }
    at_ = start;
    while (!at_cell_end()) ++at_;
    cell = source_.window().substr(start, at_ - start);
  }

  bool read_quoted(std::string& cell) {
    for (++at_; byte() != kEnd;) {
      const std::string_view rest = source_.window().substr(at_);
      const size_t quote = rest.find('"');
      cell += rest.substr(0, quote);
      at_ += quote == std::string_view::npos ? rest.size() : quote + 1;
      if (quote == std::string_view::npos) continue;
      if (byte() != '"') return true;
      cell += '"';
      ++at_;
    }
    return false;
  }

  ByteSource& source_;
  char separator_;
  size_t limit_;
  bool is_spaced_;
  size_t at_ = 0;
};

void drop_carriage_returns(std::string& cell) {
  size_t kept = 0;
  for (size_t i = 0; i < cell.size(); ++i) {
    if (cell[i] != '\r' || cell[i + 1] != '\n') cell[kept++] = cell[i];
  }
  cell.resize(kept);
}

// Whether each of several lines would be a whole row, were its quotes only text.
bool reads_as_rows(std::string_view text, size_t width) {
  int rows = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    const std::string_view line = text.substr(at, end - at);
    at = end + 1;
    if (line.empty()) continue;
    // Indented code has tabs too.
    if (line.starts_with('\t') || std::cmp_not_equal(std::ranges::count(line, '\t') + 1, width)) {
      return false;
    }
    ++rows;
  }
  return rows > 1 && width > 1;
}

class TableRecords : public TextRecords {
 public:
  TableRecords(const InputFile& file, ByteRange range, const std::vector<std::string>& columns)
      : TextRecords(file, range) {
    find_header(file.format == FileFormat::kTsv ? "\t,;|" : ",;\t|", columns);
    const auto& names = header_.cells;
    for (const std::string& name : names) {
      if (find_invalid_utf8(name) != std::string_view::npos) {
        refuse("invalid UTF-8; save the file as UTF-8");
      }
      if (is_wanted(name, columns) && std::ranges::count(names, name) > 1) {
        refuse(fmt::format("two columns are named \"{}\"; rename one", name));
      }
    }
  }

  bool next(Record& record) override {
    while (source().grow_to(1) && !source().is_past_range(source().offset())) {
      start_record();
      Row row = RowScanner(source(), separator_, kMaxRecordBytes, is_spaced_).scan(0);
      if (row.is_endless) refuse(row.fault);
      const std::string_view text = source().window().substr(0, row.size);
      source().advance(row.size);
      // Tables that were joined with cat repeat their header.
      if (row.cells.front().starts_with(kByteOrderMark)) {
        row.cells.front().erase(0, kByteOrderMark.size());
      }
      if (source().is_before_range(record_start()) || row.filled_cells() == 0 ||
          (row.cells.size() > 1 && row.cells == header_.cells)) {
        continue;
      }
      require_utf8(text);
      if (separator_ == '\t' && reads_as_rows(text, header_.cells.size())) {
        throw WrongKind(
            "a quote that starts a cell here is closed some rows further down, and may be only "
            "text; save the file with quoting, or as JSONL");
      }
      record.fields = to_fields(std::move(row));
      return true;
    }
    return false;
  }

 private:
  // The header is the first row that names a wanted column, so a title above it is passed over.
  // Of the separators, the one whose header names the most wins, and then the one with most cells.
  void find_header(std::string_view separators, const std::vector<std::string>& columns) {
    Header best;
    for (const char separator : separators) {
      Header found = find_header_with(separator, columns);
      if (std::pair(found.named, found.filled) <= std::pair(best.named, best.filled)) continue;
      best = std::move(found);
      separator_ = separator;
    }
    start_record(best.start);
    // A header typed as "a, b" shows that the space belongs to the separator.
    const std::string_view typed = source().window().substr(best.start, best.row.size);
    is_spaced_ = typed.find(std::string{separator_, ' '}) == typed.find(separator_);
    header_ = RowScanner(source(), separator_, kMaxRecordBytes, is_spaced_).scan(best.start);
    source().advance(best.start + header_.size);
  }

  Header find_header_with(char separator, const std::vector<std::string>& columns) {
    constexpr size_t kReach = size_t{4} << 20;
    constexpr int kRows = 30;
    RowScanner scanner(source(), separator, kReach);
    Header best;
    size_t start = 0;
    for (int seen = 0; seen < kRows && start < kReach && source().grow_to(start + 1);) {
      Header next{.row = scanner.scan(start), .start = start};
      start += next.row.size;
      next.filled = next.row.filled_cells();
      if (next.filled == 0) continue;
      ++seen;
      next.named = std::ranges::count_if(
          columns, [&](const std::string& column) { return is_wanted(column, next.row.cells); });
      // Where no row names one, the first with several cells makes for the best message.
      const bool is_fuller = best.named == 0 && best.filled < 2 && next.filled > best.filled;
      if (next.row.fault.empty() && (next.named > best.named || is_fuller)) best = std::move(next);
      // A lone cell may still be a title that happens to be a column's name.
      if (best.named > 0 && best.filled > 1) break;
    }
    return best;
  }

  [[nodiscard]] Datum to_fields(Row row) const {
    if (!row.fault.empty()) throw BadRecord("{}", row.fault);
    const size_t width = header_.cells.size();
    while (row.cells.size() > width && trim(row.cells.back()).empty()) row.cells.pop_back();
    if (row.cells.size() > width) {
      throw BadRecord(
          "the row has {} cells and the header {}; put quotes round a cell that holds {}",
          row.cells.size(), width, to_json(Datum::string({separator_})));
    }
    std::vector<Datum> values;
    for (std::string& cell : row.cells) {
      if (header_.ends_in_crlf) drop_carriage_returns(cell);
      values.push_back(Datum::string(std::move(cell)));
    }
    const auto names = std::span(header_.cells).first(values.size());
    return Datum::object({names.begin(), names.end()}, std::move(values));
  }

  char separator_ = ',';
  bool is_spaced_ = false;
  Row header_;
};

}  // namespace

std::unique_ptr<FileRecords> open_table(const InputFile& file, ByteRange range,
                                        const std::vector<std::string>& columns) {
  return std::make_unique<TableRecords>(file, range, columns);
}

}  // namespace riata
