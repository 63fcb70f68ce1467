#include "data/byte_source.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <span>

#include "base/error.h"

namespace riata {

constexpr size_t kBlockBytes = size_t{128} << 10;

// Unpacks one or more gzip members or zstd frames.
class Unpacker {
 public:
  Unpacker(const File& file, uint64_t size) : file_(file), size_(size) {}
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  virtual ~Unpacker() = default;

  // Fills `out` unless the file ends first, and returns the number of bytes.
  size_t read(std::span<char> out) {
    std::span<char> room = out;
    while (!room.empty()) {
      if (unread_.empty() && fetched_ < size_) {
        packed_.resize(std::min<uint64_t>(kBlockBytes, size_ - fetched_));
        file_.read_at(fetched_, packed_.data(), packed_.size());
        fetched_ += packed_.size();
        unread_ = packed_;
      }
      if (unread_.empty() && at_boundary_) break;
      const size_t before = unread_.size() + room.size();
      at_boundary_ = step(unread_, room);
      if (!at_boundary_ && unread_.size() + room.size() == before) refuse("it ends too soon");
    }
    return out.size() - room.size();
  }

  [[nodiscard]] uint64_t position() const { return fetched_ - unread_.size(); }

 protected:
  // Drops what it has used from the front of both. Returns whether a member or frame has ended.
  virtual bool step(std::span<char>& in, std::span<char>& out) = 0;

  [[noreturn]] void refuse(std::string_view reason) const {
    throw InputError("cannot unpack {}: {}; copy or compress it again", file_.path().string(),
                     reason);
  }

 private:
  const File& file_;
  uint64_t size_;
  uint64_t fetched_ = 0;
  std::string packed_;
  std::span<char> unread_;
  bool at_boundary_ = false;
};

namespace {

class GzipUnpacker : public Unpacker {
 public:
  GzipUnpacker(const File& file, uint64_t size) : Unpacker(file, size) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipHeader) != Z_OK) throw Error("cannot start zlib");
  }
  ~GzipUnpacker() override { inflateEnd(&stream_); }

 protected:
  bool step(std::span<char>& in, std::span<char>& out) override {
    stream_.next_in = reinterpret_cast<Bytef*>(in.data());
    stream_.avail_in = static_cast<uInt>(in.size());
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = static_cast<uInt>(out.size());
    const int code = inflate(&stream_, Z_NO_FLUSH);
    in = in.last(stream_.avail_in);
    out = out.last(stream_.avail_out);
    if (code == Z_OK || code == Z_BUF_ERROR) return false;
    if (code == Z_STREAM_END && inflateReset(&stream_) == Z_OK) return true;
    refuse(stream_.msg != nullptr ? stream_.msg : zError(code));
  }

 private:
  z_stream stream_{};
};

class ZstdUnpacker : public Unpacker {
 public:
  ZstdUnpacker(const File& file, uint64_t size) : Unpacker(file, size) {
    // Public dumps are often packed with --long=31, which the default limit refuses.
    constexpr int kLargestWindow = 31;
    if (!stream_ || ZSTD_isError(ZSTD_DCtx_setParameter(stream_.get(), ZSTD_d_windowLogMax,
                                                        kLargestWindow)) != 0) {
      throw Error("cannot start zstd");
    }
  }

 protected:
  bool step(std::span<char>& in, std::span<char>& out) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t code = ZSTD_decompressStream(stream_.get(), &to, &from);
    if (ZSTD_isError(code) != 0) refuse(ZSTD_getErrorName(code));
    in = in.subspan(from.pos);
    out = out.subspan(to.pos);
    return code == 0;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> stream_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

ByteSource::ByteSource(const InputFile& file, ByteRange range)
    : file_(file.path), file_size_(file.size), range_(range) {
  if (file.compression == Compression::kGzip) {
    unpacker_ = std::make_unique<GzipUnpacker>(file_, file_size_);
  } else if (file.compression == Compression::kZstd) {
    unpacker_ = std::make_unique<ZstdUnpacker>(file_, file_size_);
  } else {
    range_begin_ = range.begin;
    range_end_ = range.end;
  }
  if (range.begin == 0) range_begin_ = 0;
}

ByteSource::~ByteSource() = default;

uint64_t ByteSource::position() const { return unpacker_ ? unpacker_->position() : unpacked_; }

bool ByteSource::grow() {
  buffer_.erase(0, start_);
  start_ = 0;
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kBlockBytes);
  size_t count = 0;
  if (unpacker_) {
    // All ranks unpack the same blocks, so they agree on the first one that a range holds.
    const uint64_t at = std::min(position(), file_size_ - 1);
    if (at >= range_.begin) range_begin_ = std::min(range_begin_, unpacked_);
    if (at >= range_.end) range_end_ = std::min(range_end_, unpacked_);
    count = unpacker_->read(std::span(buffer_).subspan(kept));
  } else {
    count = std::min<uint64_t>(kBlockBytes, file_size_ - unpacked_);
    file_.read_at(unpacked_, &buffer_[kept], count);
  }
  buffer_.resize(kept + count);
  unpacked_ += count;
  return count > 0;
}

void ByteSource::skip_to(uint64_t target) {
  while (target > unpacked_) {
    start_ = buffer_.size();
    if (!unpacker_) unpacked_ = std::min(target, file_size_);
    if (!grow()) return;
  }
  if (target > offset()) advance(target - offset());
}

uint64_t ByteSource::skip_to_range() {
  while (range_begin_ == kNotReached) {
    start_ = buffer_.size();
    if (!grow()) return unpacked_;
  }
  skip_to(range_begin_);
  return range_begin_;
}

int64_t line_at(const InputFile& file, uint64_t offset) {
  ByteSource source(file, {0, file.size});
  int64_t line = 1;
  char previous = 0;
  while (source.offset() < offset && source.grow()) {
    const std::string_view bytes = source.window().substr(0, offset - source.offset());
    for (const char byte : bytes) {
      if (byte == '\r' || (byte == '\n' && previous != '\r')) ++line;
      previous = byte;
    }
    source.advance(bytes.size());
  }
  return line;
}

}  // namespace riata
