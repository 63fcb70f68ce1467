#include "data/spool.h"

#include <algorithm>
#include <random>

#include "base/error.h"

namespace riata {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 20;

}  // namespace

void ScratchFile::append_bytes(std::string_view bytes) {
  buffer_ += bytes;
  if (buffer_.size() >= kBufferBytes) flush();
}

void ScratchFile::flush() {
  if (!file_) {
    std::random_device random;
    file_.emplace(folder_ / fmt::format(".spool-{:08x}{:08x}", random(), random()),
                  File::Mode::kCreate);
    fs::remove(file_->path());
  }
  file_->write_at(size_, buffer_.data(), buffer_.size());
  size_ += buffer_.size();
  buffer_.clear();
}

void ScratchFile::rewind() {
  if (file_ && is_writing_) flush();
  if (file_) buffer_.clear();
  is_writing_ = false;
  fetched_ = 0;
  used_ = 0;
}

void ScratchFile::read_bytes(std::span<char> bytes) {
  while (!bytes.empty()) {
    if (used_ == buffer_.size()) {
      if (!file_ || fetched_ == size_) throw Error("a scratch file ended too soon");
      buffer_.resize(std::min<uint64_t>(kBufferBytes, size_ - fetched_));
      file_->read_at(fetched_, buffer_.data(), buffer_.size());
      fetched_ += buffer_.size();
      used_ = 0;
    }
    const size_t count = buffer_.copy(bytes.data(), bytes.size(), used_);
    used_ += count;
    bytes = bytes.subspan(count);
  }
}

void Spool::add_example(std::span<const int32_t> ids, std::span<const uint8_t> is_target,
                        std::string_view reference) {
  const SpooledSize size{static_cast<uint32_t>(ids.size()),
                         static_cast<uint32_t>(reference.size())};
  sizes.append(std::span(&size, 1));
  add_to_stream(ids);
  contents.append(is_target);
  contents.append(std::span(reference));
  ++examples;
}

void Spool::add_to_stream(std::span<const int32_t> ids) {
  contents.append(ids);
  tokens += static_cast<int64_t>(ids.size());
}

}  // namespace riata
