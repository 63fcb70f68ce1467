// How the parsers report bytes that break their format.
#pragma once

#include "base/error.h"
#include "store/files.h"

namespace riata {

// Says what is wrong. `parse_file` adds which file it is, and what to do.
class Malformed : public InputError {
 public:
  using InputError::InputError;
};

// Bytes that may well be sound, but of a kind that isn't read here.
class Unsupported : public Malformed {
 public:
  using Malformed::Malformed;
};

inline void require(bool condition, const char* fault) {
  if (!condition) throw Malformed("{}", fault);
}

template <class Parser>
auto parse_file(const Files& files, FileId file, const Parser& parser) {
  try {
    return parser();
  } catch (const Unsupported& fault) {
    throw InputError("cannot use {}: {}", files.describe(file), fault.what());
  } catch (const Malformed& fault) {
    throw InputError("cannot use {}: {}; if it is damaged or cut short, copy it again",
                     files.describe(file), fault.what());
  }
}

}  // namespace riata
