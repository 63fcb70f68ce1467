// Reads a Python pickle as plain data. Nothing in it is imported or called: a call is recorded
// as the callee's name and its arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace riata {

inline constexpr uint64_t kMaxPickleBytes = uint64_t{512} << 20;

// Values may be shared and may form cycles. The accessors throw Malformed for another kind.
struct PickleValue {
  enum class Kind : uint8_t {
    kNone,
    kInteger,   // Also True and False.
    kOpaque,    // A float, or an integer beyond 64 bits.
    kText,      // str or bytes.
    kSequence,  // tuple, list, set or torch.Size.
    kDict,      // Also OrderedDict. `items` holds keys and values in turn.
    kGlobal,    // `text` is its name, without the module.
    kObject,    // `text` is the name of the class or function that makes it.
    kPersistentId,
  };
  using Entry = std::pair<const PickleValue*, const PickleValue*>;

  Kind kind = Kind::kNone;
  int64_t integer = 0;
  std::string_view text;
  std::vector<const PickleValue*> items;
  const PickleValue* arguments = nullptr;  // Of an object or a persistent id.
  const PickleValue* state = nullptr;      // Of an object.

  [[nodiscard]] int64_t as_integer() const;
  [[nodiscard]] std::string_view as_text() const;
  [[nodiscard]] std::span<const PickleValue* const> as_sequence() const;
  [[nodiscard]] std::vector<int64_t> as_shape() const;
  [[nodiscard]] std::vector<Entry> as_dict() const;
  [[nodiscard]] const PickleValue& operator[](size_t index) const;

  // A dict's entry or an object's attribute. `find` gives null if it is absent or None.
  [[nodiscard]] const PickleValue* find(std::string_view key) const;
  [[nodiscard]] const PickleValue& at(std::string_view key) const;
};

class Pickle {
 public:
  // Reads the pickle at the start of `bytes`, which must outlive this. Protocols 2 to 5.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;
  ~Pickle() = default;

  [[nodiscard]] const PickleValue& root() const { return *root_; }
  [[nodiscard]] size_t size() const { return size_; }  // In bytes.
  [[nodiscard]] std::vector<const PickleValue*> persistent_ids() const;

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_ = nullptr;
  size_t size_ = 0;
};

}  // namespace riata
