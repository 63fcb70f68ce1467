#include "base/hash.h"

#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace riata {

uint64_t hash_bytes(const void* data, size_t size) { return XXH3_64bits(data, size); }

void Hasher::Free::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

Hasher::Hasher() : state_(XXH3_createState()) {
  if (XXH3_64bits_reset(state_.get()) != XXH_OK) throw Error("no memory for a checksum");
}

Hasher& Hasher::add_bytes(const void* data, size_t size) {
  if (XXH3_64bits_update(state_.get(), data, size) != XXH_OK) throw Error("a checksum failed");
  return *this;
}

Hasher& Hasher::add_file(const fs::path& path) {
  const File file(path);
  const uint64_t size = file.size();
  std::vector<char> block(size_t{1} << 20);
  for (uint64_t offset = 0; offset < size; offset += block.size()) {
    const size_t count = std::min<uint64_t>(block.size(), size - offset);
    file.read_at(offset, block.data(), count);
    add_bytes(block.data(), count);
  }
  return *this;
}

uint64_t Hasher::value() const { return XXH3_64bits_digest(state_.get()); }

std::string to_hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

}  // namespace riata
