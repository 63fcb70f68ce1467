// An event file is TFRecords, each an Event of tensorboard/compat/proto/event.proto. The few fields
// that scalars need are encoded here, which spares a dependency on Protocol Buffers.
#include "report/tensorboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <boost/crc.hpp>
#include <cstring>
#include <string>

#include "base/clock.h"

namespace riata {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kExtension = ".riata";

// A field's key is its number times 8, plus its type: 0 varint, 1 double, 2 bytes, 5 float.
constexpr char kEventWallTime = 0x09;
constexpr char kEventStep = 0x10;
constexpr char kEventFileVersion = 0x1A;
constexpr char kEventSummary = 0x2A;
constexpr char kEventSessionLog = 0x3A;
constexpr char kSummaryValue = 0x0A;
constexpr char kValueTag = 0x0A;
constexpr char kValueSimple = 0x15;
constexpr std::string_view kSessionStart = "\x08\x01";

constexpr size_t kHeaderBytes = sizeof(uint64_t) + sizeof(uint32_t);
constexpr size_t kFramingBytes = kHeaderBytes + sizeof(uint32_t);
constexpr size_t kStepOffset = 1 + sizeof(double) + 1;  // in an event, as `event` writes it

template <typename Number>
std::string raw(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7U) bytes += static_cast<char>(number | 0x80U);
  return bytes + static_cast<char>(number);
}

std::string field(char key, std::string_view bytes) {
  return (key + varint(bytes.size())).append(bytes);
}

std::string event(int64_t step, const std::string& content) {
  return kEventWallTime + raw(unix_time()) + kEventStep + varint(step) + content;
}

// The step of an event that holds scalars.
std::optional<int64_t> step_of(std::string_view event) {
  uint64_t step = 0;
  for (size_t i = kStepOffset, shift = 0; i + 1 < event.size() && shift < 64; ++i, shift += 7) {
    const auto byte = static_cast<unsigned char>(event[i]);
    step |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return event[i + 1] == kEventSummary ? std::optional(step) : std::nullopt;
  }
  return std::nullopt;
}

// The bytes, and then their masked CRC-32C.
std::string with_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  const uint32_t masked = std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8U;
  return std::string(bytes) + raw(masked);
}

std::string record(std::string_view event) {
  return with_checksum(raw<uint64_t>(event.size())) + with_checksum(event);
}

// A kill may have left half a record, where this stops.
std::string records_through(std::string_view file, int64_t last_step) {
  std::string kept;
  while (file.size() >= kFramingBytes) {
    uint64_t length = 0;
    std::memcpy(&length, file.data(), sizeof length);
    if (length > file.size() - kFramingBytes) break;
    const std::string_view event = file.substr(kHeaderBytes, length);
    const std::string whole = record(event);
    if (!file.starts_with(whole)) break;
    if (const auto step = step_of(event); step && *step <= last_step) kept += whole;
    file.remove_prefix(whole.size());
  }
  return kept;
}

// A running TensorBoard never rereads a file, so the kept events go to one with a later name. Its
// "session start" tells TensorBoard to forget what it has read.
File start_file(const fs::path& folder, std::optional<int64_t> resumed_step) {
  fs::create_directories(folder);
  std::vector<fs::path> earlier;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.extension() == kExtension) earlier.push_back(path);
  }
  std::string content = record(event(0, field(kEventFileVersion, "brain.Event:2"))) +
                        record(event(0, field(kEventSessionLog, kSessionStart)));
  if (resumed_step && !earlier.empty()) {
    content += records_through(read_file(std::ranges::max(earlier), UINT64_MAX), *resumed_step);
  }
  // TensorBoard reads any file with "tfevents" in its name, so the unfinished one has another.
  const fs::path unnamed = folder / "next";
  const fs::path path =
      folder / fmt::format("events.out.tfevents.{:.6f}{}", unix_time(), kExtension);
  write_file_atomically(unnamed, content);
  publish(unnamed, path);
  for (const fs::path& each : earlier) fs::remove(each);
  return File(path, File::Mode::kUpdate);
}

}  // namespace

EventFile::EventFile(const fs::path& folder, std::optional<int64_t> resumed_step)
    : file_(start_file(folder, resumed_step)), size_(file_.size()) {}

void EventFile::add(int64_t step, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary +=
        field(kSummaryValue, field(kValueTag, tag) + kValueSimple + raw(static_cast<float>(value)));
  }
  const std::string bytes = record(event(step, field(kEventSummary, summary)));
  file_.write_at(size_, bytes.data(), bytes.size());
  size_ += bytes.size();
}

}  // namespace riata
