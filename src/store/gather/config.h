// config.json and adapter_config.json, as Python writes them.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/json.h"
#include "store/model_folder.h"

namespace riata {

// An empty object if there is no such file. Python's Infinity and NaN survive the round trip.
Json read_config(const SideFiles& side_files, const std::string& name);
std::string dump_config(const Json& config);

// `fallback` if the key is absent or null.
template <class T>
T setting(const Json& config, const char* key, const T& fallback) {
  return config.contains(key) && !config[key].is_null() ? config[key].get<T>() : fallback;
}

}  // namespace riata
