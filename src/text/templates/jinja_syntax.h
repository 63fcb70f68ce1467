// A Jinja template's tokens and its tree.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/templates/datum.h"

namespace riata::jinja {

// The template is at fault, whatever it is given. `line` is 0 until the place is known.
struct TemplateFault : InputError {
  using InputError::InputError;
  [[nodiscard]] TemplateFault on(int number) const {
    TemplateFault placed = *this;
    placed.line = number;
    return placed;
  }
  int line = 0;
};

struct Token {
  enum class Type : uint8_t { kText, kName, kSymbol, kString, kNumber, kEnd };
  Type type = Type::kEnd;
  std::string text;  // the delimiters "{{", "}}", "{%" and "%}" are symbols
  int line = 0;
};

struct Node {
  // Beside each, its name and its children.
  enum class Type : uint8_t {
    kBlock,       // statements
    kPrint,       // expression
    kIf,          // condition, block, condition, block ..., perhaps a last block
    kFor,         // perhaps "recursive": target, items, condition, block, block for no items
    kSet,         // target, value
    kGeneration,  // block
    kScope,       // block, with variables of its own; as an expression, its text
    kBreak,
    kContinue,
    kMacro,  // a list of keywords with their defaults, scope
    kConstant,
    kVariable,     // name
    kList,         // items
    kTuple,        // items
    kDictionary,   // key, value, key, value ...
    kMember,       // object, key
    kAttribute,    // object, key; with a dot
    kSlice,        // object, start, stop, step
    kOperator,     // symbol: one or two operands
    kConditional,  // value, condition, other value
    kKeyword,      // name, "*" or "**": value
    kFunction,     // name: arguments
    kMethod,       // name: subject, arguments
    kFilter,       // name: subject, arguments
    kTest,         // name: subject, arguments
  };
  Type type = Type::kConstant;
  std::string name;
  std::vector<Node> children;
  Datum constant;
  int line = 0;
  int height = 0;
};

// Both throw TemplateFault.
std::vector<Token> split_tokens(std::string_view source);
Node parse_template(std::vector<Token> tokens);

}  // namespace riata::jinja
