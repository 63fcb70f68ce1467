// The input is a PyTorch distributed checkpoint's metadata and two shards.
#include "store/torch/dcp.h"
#include "stored_files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace riata;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const auto files = make_files(input, {".metadata", "__0_0.distcp", "__1_0.distcp"});
  return list_and_read([&] { return list_dcp(files, "", ""); });
}
