#include "base/places.h"

#include <cstdlib>
#include <vector>

#include "base/error.h"

namespace riata {
namespace {

// In order of preference: what the user set, scratch space, then the hub client's own default.
std::vector<fs::path> hub_caches() {
  std::vector<fs::path> caches;
  if (const auto cache = environment_variable("HF_HUB_CACHE")) caches.emplace_back(*cache);
  if (const auto home = environment_variable("HF_HOME")) caches.push_back(fs::path(*home) / "hub");
  if (const auto scratch = scratch_folder()) caches.push_back(*scratch / "hub");
  const fs::path user_cache = environment_variable("XDG_CACHE_HOME")
                                  .value_or(environment_variable("HOME").value_or("") + "/.cache");
  caches.push_back(user_cache / "huggingface" / "hub");
  return caches;
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<fs::path> scratch_folder() {
  if (const auto cache = environment_variable("RIATA_CACHE")) return *cache;
  if (const auto scratch = environment_variable("SCRATCH")) return fs::path(*scratch) / "riata";
  return std::nullopt;
}

fs::path hub_cache() { return hub_caches().front(); }

std::optional<fs::path> try_find_model(const std::string& name) {
  if (fs::is_directory(name)) return name;
  std::string repository = "models--";
  for (const char c : name) repository += c == '/' ? std::string("--") : std::string(1, c);
  for (const fs::path& cache : hub_caches()) {
    const fs::path reference = cache / repository / "refs" / "main";
    std::error_code unreadable;
    if (!fs::exists(reference, unreadable)) continue;
    const std::string commit = read_file(reference);
    fs::path snapshot =
        cache / repository / "snapshots" / commit.substr(0, commit.find_first_of("\r\n"));
    if (fs::is_directory(snapshot)) return snapshot;
  }
  return std::nullopt;
}

fs::path find_model(const std::string& name) {
  if (auto folder = try_find_model(name)) return *folder;
  if (fs::exists(name)) throw InputError("{} is a file; name the folder that holds it", name);
  throw InputError(
      "{0} is neither a folder nor a model in the cache {1}; check the path, or download it with: "
      "riata-fetch {0}",
      name, hub_cache().string());
}

}  // namespace riata
