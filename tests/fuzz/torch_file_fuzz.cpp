// The input is what torch.save writes: a ZIP archive, or the older plain format.
// The seeds have no CRCs, so that changes reach the pickle inside.
#include "store/model_folder.h"
#include "stored_files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace riata;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const auto files = make_files(input, {"pytorch_model.bin"});
  return files->count() == 0 ? 0 : list_and_read([&] { return list_weights(files, 0); });
}
