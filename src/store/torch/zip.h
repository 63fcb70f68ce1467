// The directory of an uncompressed ZIP archive, which is what torch.save writes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "store/catalog.h"

namespace riata {

class ZipArchive {
 public:
  // The archive is `size` bytes at `offset` in the file. Throws Malformed.
  ZipArchive(Files& files, FileId file, uint64_t offset, uint64_t size);

  // Names leave out the archive's top folder, which PyTorch calls after the file.
  [[nodiscard]] bool contains(std::string_view name) const { return members_.contains(name); }

  // Where a member's bytes are in the file. It checks that they are inside the archive.
  // PyTorch can be told to skip CRCs, and then stores 0.
  [[nodiscard]] CrcRecord locate(std::string_view name) const;

  // A small member's bytes, checked against its CRC.
  [[nodiscard]] std::string read_member(std::string_view name, uint64_t size_limit) const;

 private:
  struct Member {
    uint64_t header_offset = 0;
    uint64_t size = 0;
    uint32_t crc = 0;
    bool compressed = false;
  };

  [[nodiscard]] std::string read(uint64_t offset, uint64_t size) const;
  [[nodiscard]] std::string read_directory() const;

  Files* files_;
  FileId file_;
  uint64_t offset_;
  uint64_t size_;
  std::map<std::string, Member, std::less<>> members_;
};

}  // namespace riata
