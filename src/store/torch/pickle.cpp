#include "store/torch/pickle.h"

#include <fmt/format.h>

#include "store/byte_cursor.h"

namespace riata {
namespace {

// The metadata of 1,000 tensors on 1,000 ranks takes about 20 million.
constexpr size_t kMaxValues = 50'000'000;

// The names of Python's pickletools.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj = 0x81,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kLong4 = 0x8B,
  kShortBinUnicode = 0x8C,
  kBinUnicode8 = 0x8D,
  kBinBytes8 = 0x8E,
  kEmptySet = 0x8F,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kNewObjEx = 0x92,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

// Pickle's stack machine, less everything that would touch the outside. It never recurses.
class Machine {
 public:
  Machine(std::string_view bytes, std::deque<PickleValue>& values)
      : input_(bytes), size_(bytes.size()), values_(values) {}

  const PickleValue* run() {
    require(input_.rest().starts_with(static_cast<char>(Opcode::kProto)),
            "it isn't a pickle of protocol 2 or later");
    for (;;) {
      const auto opcode = static_cast<Opcode>(input_.number(1));
      if (opcode == Opcode::kStop) return pop();
      step(opcode);
    }
  }

  [[nodiscard]] size_t consumed() const { return size_ - input_.rest().size(); }

 private:
  void step(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case kProto: input_.take(1); break;
      case kFrame: input_.take(8); break;
      case kMark: marks_.push_back(stack_.size()); break;
      case kPop: pop(); break;
      case kPopMark: pop_many(count_since_mark()); break;

      case kNone: push({}); break;
      case kNewTrue: push_integer(1); break;
      case kNewFalse: push_integer(0); break;
      case kBinInt1: push_integer(input_.number(1)); break;
      case kBinInt2: push_integer(input_.number(2)); break;
      case kBinInt: push_signed(4); break;
      case kLong1: push_signed(input_.number(1)); break;
      case kLong4: push_signed(input_.number(4)); break;
      case kBinFloat: push_opaque(8); break;
      case kShortBinUnicode: case kShortBinBytes: case kShortBinString: push_text(1); break;
      case kBinUnicode: case kBinBytes: case kBinString: push_text(4); break;
      case kBinUnicode8: case kBinBytes8: case kByteArray8: push_text(8); break;

      case kEmptyDict: push({.kind = PickleValue::Kind::kDict}); break;
      case kEmptyTuple: case kEmptyList: case kEmptySet: push_sequence(0); break;
      case kTuple1: push_sequence(1); break;
      case kTuple2: push_sequence(2); break;
      case kTuple3: push_sequence(3); break;
      case kTuple: case kFrozenSet: push_sequence(count_since_mark()); break;
      case kAppend: extend(1); break;
      case kSetItem: extend(2); break;
      case kAppends: case kSetItems: case kAddItems: extend(count_since_mark()); break;

      case kBinPut: remember(input_.number(1)); break;
      case kLongBinPut: remember(input_.number(4)); break;
      case kMemoize: remember(memo_.size()); break;
      case kBinGet: recall(input_.number(1)); break;
      case kLongBinGet: recall(input_.number(4)); break;

      case kGlobal: input_.line(); push({.kind = PickleValue::Kind::kGlobal, .text = input_.line()}); break;
      case kStackGlobal: push({.kind = PickleValue::Kind::kGlobal, .text = pop_many(2)[1]->as_text()}); break;
      case kBinPersId: push({.kind = PickleValue::Kind::kPersistentId, .arguments = pop()}); break;
      case kNewObjEx: pop(); record_call(); break;
      case kReduce: case kNewObj: record_call(); break;
      case kBuild: record_state(); break;
      default:
        throw Malformed("its pickle has the unknown opcode {:#04x} at byte {}",
                                    static_cast<int>(opcode), consumed() - 1);
    }
    // clang-format on
    require(values_.size() + stack_.size() + marks_.size() <= kMaxValues,
            "its pickle holds more than 50 million values");
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  void push_integer(uint64_t bits) {
    push({.kind = PickleValue::Kind::kInteger, .integer = static_cast<int64_t>(bits)});
  }

  void push_opaque(uint64_t size) {
    push({.kind = PickleValue::Kind::kOpaque, .text = input_.take(size)});
  }

  void push_signed(uint64_t size) {
    if (size > 8) return push_opaque(size);
    const uint64_t sign = size == 0 ? 0 : uint64_t{1} << ((8 * size) - 1);
    push_integer((input_.number(size) ^ sign) - sign);
  }

  void push_text(size_t length_bytes) {
    push({.kind = PickleValue::Kind::kText, .text = input_.take(input_.number(length_bytes))});
  }

  void push_sequence(size_t count) {
    push({.kind = PickleValue::Kind::kSequence, .items = pop_many(count)});
  }

  PickleValue* top() {
    require(!stack_.empty(), "its pickle takes from an empty stack");
    return stack_.back();
  }

  PickleValue* pop() {
    PickleValue* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop_many(size_t count) {
    require(count <= stack_.size(), "its pickle takes from an empty stack");
    std::vector<const PickleValue*> values(stack_.end() - static_cast<std::ptrdiff_t>(count),
                                           stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  size_t count_since_mark() {
    require(!marks_.empty() && marks_.back() <= stack_.size(), "its pickle lacks a mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void extend(size_t count) {
    const auto added = pop_many(count);
    top()->items.insert(top()->items.end(), added.begin(), added.end());
  }

  void remember(uint64_t index) {
    require(index <= consumed(), "its pickle has an impossible memo index");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }

  void recall(uint64_t index) {
    require(index < memo_.size() && memo_[index] != nullptr, "its pickle recalls an unset value");
    stack_.push_back(memo_[index]);
  }

  void record_state() {
    const PickleValue* state = pop();
    top()->state = state;
  }

  void record_call() {
    const PickleValue& arguments = *pop();
    const std::string_view name = pop()->text;
    const bool has_arguments = !arguments.as_sequence().empty();
    if (name == "Size" && has_arguments) {
      push({.kind = PickleValue::Kind::kSequence});
      copy_items(arguments[0]);
    } else if (name == "OrderedDict") {
      push({.kind = PickleValue::Kind::kDict});
      if (!has_arguments) return;
      // Python 2 passed the entries as a list of pairs.
      for (const PickleValue* pair : arguments[0].as_sequence()) copy_items(*pair);
    } else {
      push({.kind = PickleValue::Kind::kObject, .text = name, .arguments = &arguments});
    }
  }

  // The limit stops a short pickle from having one long list copied many times.
  void copy_items(const PickleValue& sequence) {
    const auto items = sequence.as_sequence();
    copied_ += items.size() + 1;
    require(copied_ <= consumed(), "its pickle repeats a list too often");
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  ByteCursor input_;
  size_t size_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::vector<PickleValue*> memo_;
  size_t copied_ = 0;
};

}  // namespace

Pickle::Pickle(std::string_view bytes) {
  Machine machine(bytes, values_);
  root_ = machine.run();
  size_ = machine.consumed();
}

std::vector<const PickleValue*> Pickle::persistent_ids() const {
  std::vector<const PickleValue*> ids;
  for (const PickleValue& value : values_) {
    if (value.kind == PickleValue::Kind::kPersistentId) ids.push_back(value.arguments);
  }
  return ids;
}

int64_t PickleValue::as_integer() const {
  require(kind == PickleValue::Kind::kInteger,
          "something else stands where a whole number belongs");
  return integer;
}

std::string_view PickleValue::as_text() const {
  require(kind == PickleValue::Kind::kText, "something else stands where a string belongs");
  return text;
}

std::span<const PickleValue* const> PickleValue::as_sequence() const {
  require(kind == PickleValue::Kind::kSequence, "something else stands where a list belongs");
  return items;
}

std::vector<int64_t> PickleValue::as_shape() const {
  require(as_sequence().size() <= 16, "a tensor has more than 16 dimensions");
  std::vector<int64_t> shape;
  shape.reserve(items.size());
  for (const PickleValue* item : items) shape.push_back(item->as_integer());
  return shape;
}

std::vector<PickleValue::Entry> PickleValue::as_dict() const {
  require(kind == PickleValue::Kind::kDict, "something else stands where a dictionary belongs");
  std::vector<Entry> entries;
  for (size_t i = 0; i + 1 < items.size(); i += 2) entries.emplace_back(items[i], items[i + 1]);
  return entries;
}

const PickleValue& PickleValue::operator[](size_t index) const {
  require(index < as_sequence().size(), "a list is too short");
  return *items[index];
}

const PickleValue* PickleValue::find(std::string_view key) const {
  const PickleValue& dict = kind == PickleValue::Kind::kObject && state != nullptr ? *state : *this;
  if (dict.kind != PickleValue::Kind::kDict) return nullptr;
  for (size_t i = 0; i + 1 < dict.items.size(); i += 2) {
    if (dict.items[i]->kind != PickleValue::Kind::kText || dict.items[i]->text != key) continue;
    return dict.items[i + 1]->kind == PickleValue::Kind::kNone ? nullptr : dict.items[i + 1];
  }
  return nullptr;
}

const PickleValue& PickleValue::at(std::string_view key) const {
  if (const PickleValue* value = find(key)) return *value;
  throw Malformed("it has no entry '{}'", key);
}

}  // namespace riata
