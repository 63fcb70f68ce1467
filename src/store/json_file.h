// Reading JSON that comes from a checkpoint, and so may hold anything.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "store/catalog.h"
#include "store/malformed.h"

namespace riata {

// Like parse_file, where a missing key or a wrong type is the file's fault too.
template <class Parser>
auto parse_json_file(const Files& files, FileId file, const Parser& parser) {
  return parse_file(files, file, [&] {
    try {
      return parser();
    } catch (const Json::exception& error) {
      const std::string_view message = error.what();
      throw Malformed("{:.200}", message.substr(message.find(' ') + 1));
    }
  });
}

inline int64_t json_count(const Json& value) {
  require(value.is_number_unsigned() && value.get<uint64_t>() < uint64_t{1} << 60U,
          "a size or offset isn't a sensible whole number");
  return value.get<int64_t>();
}

inline Shape json_shape(const Json& value) {
  Shape shape;
  for (const Json& size : value.get_ref<const Json::array_t&>()) shape.push_back(json_count(size));
  return shape;
}

inline DType json_dtype(const Json& value) {
  const auto& name = value.get_ref<const std::string&>();
  if (const auto dtype = dtype_named(name)) return *dtype;
  throw Unsupported("it holds a tensor of the unsupported type '{:.60}'", name);
}

inline const Json::object_t& json_object(const Json& value) {
  return value.get_ref<const Json::object_t&>();
}

}  // namespace riata
