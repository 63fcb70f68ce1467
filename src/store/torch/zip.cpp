#include "store/torch/zip.h"

#include <fmt/format.h>
#include <libdeflate.h>

#include "store/byte_cursor.h"

namespace riata {
namespace {

constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kDirectoryEntry = "PK\x01\x02";
constexpr std::string_view kEnd = "PK\x05\x06";
constexpr std::string_view kEnd64 = "PK\x06\x06";
constexpr std::string_view kEnd64Locator = "PK\x06\x07";
constexpr uint64_t kLocalHeaderBytes = 30;
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kEnd64Bytes = 56;
constexpr uint64_t kEnd64LocatorBytes = 20;
constexpr uint64_t kMaxDirectoryBytes = 64 << 20;

// A field that doesn't fit 32 bits holds this, and its value is in the entry's ZIP64 record.
constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;

std::string_view zip64_record(std::string_view extra_fields) {
  ByteCursor fields(extra_fields);
  while (fields.rest().size() >= 4) {
    const uint64_t id = fields.number(2);
    const std::string_view body = fields.take(fields.number(2));
    if (id == 1) return body;
  }
  return {};
}

}  // namespace

ZipArchive::ZipArchive(Files& files, FileId file, uint64_t offset, uint64_t size)
    : files_(&files), file_(file), offset_(offset), size_(size) {
  require(offset <= files.size(file) && size <= files.size(file) - offset, "it is cut short");
  const std::string directory = read_directory();
  for (ByteCursor entry(directory); !entry.rest().empty();) {
    Member member;
    require(entry.take(4) == kDirectoryEntry, "its ZIP directory is damaged");
    entry.take(6);  // Versions and flags.
    member.compressed = entry.number(2) != 0;
    entry.take(4);  // Time.
    member.crc = static_cast<uint32_t>(entry.number(4));
    uint64_t stored_size = entry.number(4);
    member.size = entry.number(4);
    const uint64_t name_size = entry.number(2);
    const uint64_t extra_size = entry.number(2);
    const uint64_t comment_size = entry.number(2);
    entry.take(8);  // Disk and attributes.
    member.header_offset = entry.number(4);
    const std::string_view name = entry.take(name_size);
    ByteCursor wide(zip64_record(entry.take(extra_size)));
    entry.take(comment_size);
    for (uint64_t* field : {&member.size, &stored_size, &member.header_offset}) {
      if (*field == kSeeZip64) *field = wide.number(8);
    }
    members_.emplace(name.substr(name.find('/') + 1), member);
  }
}

std::string ZipArchive::read(uint64_t offset, uint64_t size) const {
  require(offset <= size_ && size <= size_ - offset, "a ZIP record lies outside its archive");
  return files_->read_text(file_, offset_ + offset, size);
}

std::string ZipArchive::read_directory() const {
  // PyTorch writes no archive comment, so the end record is the last thing in it.
  constexpr uint64_t kTailBytes = kEnd64LocatorBytes + kEndBytes;
  require(size_ >= kTailBytes, "it is too short for a ZIP archive");
  const std::string tail = read(size_ - kTailBytes, kTailBytes);
  ByteCursor end(tail);
  ByteCursor locator(end.take(kEnd64LocatorBytes));
  require(end.take(4) == kEnd, "its ZIP archive has no end record");
  end.take(8);  // Disks and entry counts.
  uint64_t size = end.number(4);
  uint64_t offset = end.number(4);

  if (locator.take(4) == kEnd64Locator) {
    locator.take(4);  // Disk.
    const std::string record = read(locator.number(8), kEnd64Bytes);
    ByteCursor end64(record);
    require(end64.take(4) == kEnd64, "its ZIP64 end record is damaged");
    end64.take(36);  // Size, versions, disks and entry counts.
    size = end64.number(8);
    offset = end64.number(8);
  }
  require(size <= kMaxDirectoryBytes, "its ZIP directory is larger than 64 MiB");
  return read(offset, size);
}

CrcRecord ZipArchive::locate(std::string_view name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) throw Malformed("its ZIP archive lacks {}", name);
  const Member& member = found->second;
  require(!member.compressed, "its ZIP archive is compressed, which torch.save never does");

  const std::string bytes = read(member.header_offset, kLocalHeaderBytes);
  ByteCursor header(bytes);
  require(header.take(4) == kLocalHeader, "a ZIP member's header is damaged");
  header.take(22);  // What the directory has said already.
  uint64_t start = member.header_offset + kLocalHeaderBytes + header.number(2);
  start += header.number(2);
  require(start <= size_ && member.size <= size_ - start, "a ZIP member lies outside its archive");
  return {file_, offset_ + start, member.size, member.crc};
}

std::string ZipArchive::read_member(std::string_view name, uint64_t size_limit) const {
  const CrcRecord record = locate(name);
  if (record.size > size_limit) {
    throw Malformed("its {} is larger than {} bytes", name, size_limit);
  }
  std::string bytes = files_->read_text(file_, record.offset, record.size);
  if (record.crc != 0 && record.crc != libdeflate_crc32(0, bytes.data(), bytes.size())) {
    throw Malformed("its {} fails its checksum", name);
  }
  return bytes;
}

}  // namespace riata
