// One array of data.h5. Each rank writes its own stretch, alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "data/checksums.h"
#include "data/h5.h"

namespace riata {

// How many elements of an array the lower ranks hold, and all ranks.
struct Place {
  int64_t first = 0;
  int64_t total = 0;
};

template <typename T>
class ArrayWriter {
 public:
  // Collective.
  ArrayWriter(const h5::Handle& group, const char* name, hid_t type, Place place)
      : name_(name),
        type_(type),
        next_(place.first),
        space_(make_space(place.total)),
        data_(H5Dcreate2(group.get(), name, type, space_.get(), H5P_DEFAULT, unfilled().get(),
                         H5P_DEFAULT),
              H5Dclose, name) {}

  // Room for `count` more elements, to be filled before the next call.
  std::span<T> extend(size_t count) {
    if (buffer_.size() * sizeof(T) >= kBufferBytes) flush();
    buffer_.resize(buffer_.size() + count);
    return std::span(buffer_).last(count);
  }
  void append(std::span<const T> values) {
    std::ranges::copy(values, extend(values.size()).begin());
  }
  [[nodiscard]] int64_t end() const { return next_ + std::ssize(buffer_); }

  // Returns a sum over the elements and their places, which doesn't depend on who wrote which.
  uint64_t finish() {
    flush();
    return hash_;
  }

 private:
  static constexpr size_t kBufferBytes = size_t{2} << 20;

  static h5::Handle make_space(hsize_t size) {
    return {H5Screate_simple(1, &size, nullptr), H5Sclose, "describing an array"};
  }

  static h5::Handle unfilled() {
    h5::Handle creation(H5Pcreate(H5P_DATASET_CREATE), H5Pclose, "making array properties");
    h5::check(H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER), "turning filling off");
    return creation;
  }

  void flush() {
    if (buffer_.empty()) return;
    const hsize_t first = next_;
    const hsize_t count = buffer_.size();
    h5::check(H5Sselect_hyperslab(space_.get(), H5S_SELECT_SET, &first, nullptr, &count, nullptr),
              name_);
    h5::check(H5Dwrite(data_.get(), type_, make_space(count).get(), space_.get(), H5P_DEFAULT,
                       buffer_.data()),
              name_);
    hash_ += sum_of_hashes<T>(buffer_, next_);
    next_ += std::ssize(buffer_);
    buffer_.clear();
  }

  const char* name_;
  hid_t type_;
  int64_t next_;
  h5::Handle space_;
  h5::Handle data_;
  std::vector<T> buffer_;
  uint64_t hash_ = 0;
};

}  // namespace riata
