// The input is a Parquet file if it starts as one, and otherwise an Arrow file.
#include <cstdlib>

#include "data/records.h"
#include "temporary_folder.h"
#include "text/utf8.h"

namespace riata {
namespace {

void exercise(std::string_view input) {
  // A few bytes can stand for any number of equal rows.
  constexpr int kMostRows = 1000;
  static const TemporaryFolder folder;
  const InputFile file{
      .path = folder.path() / "input",
      .format = input.starts_with("PAR1") ? FileFormat::kParquet : FileFormat::kArrow,
      .size = input.size()};
  File(file.path, File::Mode::kCreate).write_at(0, input.data(), input.size());
  const auto check = [](const Record& record) {
    if (find_invalid_utf8(to_json(record.fields)) != std::string::npos) std::abort();
  };
  for (const Portion part : {Portion{0, 1}, Portion{1, 2}}) {
    RecordReader reader({file}, part, {.columns = {"text", "messages", "input_ids", "label"}});
    for (int row = 0; row < kMostRows && reader.read_next(check);) ++row;
  }
}

}  // namespace
}  // namespace riata

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    riata::exercise({reinterpret_cast<const char*>(data), size});
  } catch (const riata::InputError&) {
    return 0;
  }
  return 0;
}
