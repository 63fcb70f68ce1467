// What the dataset's reader and writer need of HDF5, with handles owned and calls checked.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace riata::h5 {

// Stops HDF5 from printing its own errors; `check` reports them.
void silence();

// Throws an Error with HDF5's reason if `result` is negative, and otherwise returns it.
int64_t check(int64_t result, std::string_view action);

class Handle {
 public:
  // `action` is what gave `id`, for the message if that failed.
  Handle(hid_t id, herr_t (*closer)(hid_t), std::string_view action);
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&&) = delete;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  [[nodiscard]] hid_t get() const { return id_; }
  // For a file that was written, where a failure must not go unseen.
  void close();

 private:
  hid_t id_;
  herr_t (*closer_)(hid_t);
};

// Access properties that take no file lock, which cluster file systems often lack.
Handle unlocked_access();

void write_attribute(const Handle& object, const char* name, int64_t value);
void write_attribute(const Handle& object, const char* name, std::string_view value);
bool has_attribute(const Handle& object, const char* name);
int64_t read_integer(const Handle& object, const char* name);
std::string read_text(const Handle& object, const char* name);

}  // namespace riata::h5
