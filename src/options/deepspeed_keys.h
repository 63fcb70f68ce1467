// A DeepSpeed config as a flat list of keys, such as "optimizer.params.lr".
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace riata {

class DeepSpeedKeys {
 public:
  explicit DeepSpeedKeys(fs::path path);

  // Each value is a word in lower case, as a flag would have it: "3", "true", "auto".
  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  // The same, but the key then counts as read.
  std::optional<std::string> take(std::string_view key);
  [[nodiscard]] bool has_section(std::string_view name) const;

  // Refuses a key that nothing has read, unless it is switched off.
  void refuse_unread() const;
  // The keys that change only how DeepSpeed does its work. They need no reading.
  [[nodiscard]] const std::vector<std::string>& tuning() const { return tuning_; }

  // "ds.json: optimizer.type", for messages.
  [[nodiscard]] std::string origin(std::string_view key) const;

 private:
  struct Entry {
    std::string word;
    bool is_read = false;
  };

  fs::path path_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::string> tuning_;
};

}  // namespace riata
