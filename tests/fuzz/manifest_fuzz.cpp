// The input is a rank's file, a config, and a manifest. The manifest's first line is added here,
// since no change would get past its checksum.
#include "store/manifest.h"
#include "stored_files.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace riata;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t last = input.rfind(kNextFile);
  const size_t body = last == std::string_view::npos ? 0 : last + kNextFile.size();
  const std::string sealed = std::string(input.substr(0, body)) + seal_manifest(input.substr(body));
  const auto files = make_files(sealed, {"rank-00000.safetensors", "config.json", "manifest.json"});
  return list_and_read([&] { return open_checkpoint(files).catalog; });
}
