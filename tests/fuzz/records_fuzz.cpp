// The input is a digit that picks the format, a digit that picks the compression, and then a file.
// One rank and three must read the same records.
#include <array>
#include <cstdlib>

#include "data/records.h"
#include "temporary_folder.h"
#include "text/utf8.h"

namespace riata {
namespace {

std::string read_all(const InputFile& file, int ranks, bool passages) {
  std::string seen;
  for (int rank = 0; rank < ranks; ++rank) {
    RecordReader reader(
        {file}, {rank, ranks},
        {.columns = {"text", "id"}, .passages = passages, .skip_bad_records = true});
    const auto note = [&](const Record& record) {
      seen += record.fields.is_defined() ? to_json(record.fields) : std::string(record.text);
      seen += '\n';
    };
    while (reader.read_next(note)) continue;
  }
  return seen;
}

void exercise(std::string_view input) {
  static const TemporaryFolder folder;
  constexpr std::array kFormats{FileFormat::kText, FileFormat::kJson, FileFormat::kCsv,
                                FileFormat::kTsv, FileFormat::kText};
  const size_t choice = static_cast<unsigned char>(input[0] - '0') % kFormats.size();
  const InputFile file{
      .path = folder.path() / "input",
      .format = kFormats.at(choice),
      .compression = static_cast<Compression>(static_cast<unsigned char>(input[1]) % 3),
      .size = input.size() - 2};
  File(file.path, File::Mode::kCreate).write_at(0, input.substr(2).data(), file.size);
  const bool passages = choice + 1 == kFormats.size();
  const std::string seen = read_all(file, 1, passages);
  if (find_invalid_utf8(seen) != std::string::npos || seen != read_all(file, 3, passages)) {
    std::abort();
  }
}

}  // namespace
}  // namespace riata

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    if (size >= 2) riata::exercise({reinterpret_cast<const char*>(data), size});
  } catch (const riata::InputError&) {
    return 0;
  }
  return 0;
}
