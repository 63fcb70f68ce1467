#include "data/h5.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace riata::h5 {
namespace {

herr_t keep_innermost(unsigned depth, const H5E_error2_t* error, void* reason) {
  if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(reason) = error->desc;
  return 0;
}

// Parallel HDF5 can't write strings of variable length.
Handle text_type(size_t size) {
  Handle type(H5Tcopy(H5T_C_S1), H5Tclose, "copying a type");
  check(H5Tset_size(type.get(), size), "sizing a string");
  check(H5Tset_cset(type.get(), H5T_CSET_UTF8), "choosing UTF-8");
  check(H5Tset_strpad(type.get(), H5T_STR_NULLPAD), "choosing a string's padding");
  return type;
}

void write_scalar(const Handle& object, const char* name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR), H5Sclose, name);
  const Handle attribute(
      H5Acreate2(object.get(), name, type, space.get(), H5P_DEFAULT, H5P_DEFAULT), H5Aclose, name);
  check(H5Awrite(attribute.get(), type, value), name);
}

Handle open_scalar(const Handle& object, const char* name) {
  Handle attribute(H5Aopen(object.get(), name, H5P_DEFAULT), H5Aclose, name);
  const Handle space(H5Aget_space(attribute.get()), H5Sclose, name);
  if (H5Sget_simple_extent_npoints(space.get()) != 1) throw Error("{} is not one value", name);
  return attribute;
}

}  // namespace

void silence() { check(H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr), "starting HDF5"); }

int64_t check(int64_t result, std::string_view action) {
  if (result >= 0) return result;
  std::string reason;
  if (H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &reason) < 0 || reason.empty()) {
    reason = "HDF5 gives no reason";
  }
  throw Error("{}: {}", action, reason);
}

Handle::Handle(hid_t id, herr_t (*closer)(hid_t), std::string_view action)
    : id_(check(id, action)), closer_(closer) {}

Handle::Handle(Handle&& other) noexcept
    : id_(std::exchange(other.id_, H5I_INVALID_HID)), closer_(other.closer_) {}

Handle::~Handle() {
  if (id_ != H5I_INVALID_HID) static_cast<void>(closer_(id_));
}

void Handle::close() { check(closer_(std::exchange(id_, H5I_INVALID_HID)), "closing the file"); }

Handle unlocked_access() {
  Handle access(H5Pcreate(H5P_FILE_ACCESS), H5Pclose, "making access properties");
  check(H5Pset_file_locking(access.get(), false, true), "turning file locks off");
  return access;
}

void write_attribute(const Handle& object, const char* name, int64_t value) {
  write_scalar(object, name, H5T_NATIVE_INT64, &value);
}

void write_attribute(const Handle& object, const char* name, std::string_view value) {
  const std::string ended(value);
  write_scalar(object, name, text_type(std::max<size_t>(ended.size(), 1)).get(), ended.c_str());
}

bool has_attribute(const Handle& object, const char* name) {
  return check(H5Aexists(object.get(), name), name) > 0;
}

int64_t read_integer(const Handle& object, const char* name) {
  int64_t value = 0;
  check(H5Aread(open_scalar(object, name).get(), H5T_NATIVE_INT64, &value), name);
  return value;
}

std::string read_text(const Handle& object, const char* name) {
  const Handle attribute = open_scalar(object, name);
  std::string text(std::max<size_t>(H5Aget_storage_size(attribute.get()), 1), '\0');
  check(H5Aread(attribute.get(), text_type(text.size()).get(), text.data()), name);
  text.resize(std::min(text.size(), text.find('\0')));
  return text;
}

}  // namespace riata::h5
