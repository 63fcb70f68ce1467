// Walks a template's tree.
#include "text/templates/jinja.h"

#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <utility>
#include <variant>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_output.h"
#include "text/templates/jinja_syntax.h"

namespace riata::jinja {
namespace {

using Type = Node::Type;
using Variables = std::map<std::string, Datum, std::less<>>;

constexpr size_t kMaxTemplateBytes = size_t{1} << 20;
// The heights of the macros that are running, added up. It bounds the stack.
constexpr int kMaxCallDepth = 2000;

struct Scope {
  Variables variables;
  size_t parent = 0;
};

// What an opaque value stands for. A namespace is the one thing that a template can change.
struct Macro {
  const Node* node;  // or a recursive loop
  size_t scope;      // where it was defined
};
struct Joiner {
  Datum separator;
  bool is_used = false;
};
using Entity = std::variant<Variables, Macro, Joiner>;

enum class Flow : uint8_t { kNext, kBreak, kContinue };

class Renderer {
 public:
  // A template that does work out of all proportion to its input is stopped.
  explicit Renderer(const Datum& variables)
      : globals_(variables), work_left_(5'000'000 + 2'000 * variables.weight()) {}

  Output render(const Node& root) {
    run(root);
    return writer_.finish();
  }
  [[nodiscard]] int line() const { return line_; }

 private:
  void spend(size_t work) {
    if (work > work_left_) throw BadRecord("it does too much work for a chat of this size");
    work_left_ -= work;
  }

  // What `work` sets lasts only while it runs. An error ends the rendering, and needs no undoing.
  template <typename Work>
  auto in_scope(Scope scope, const Work& work) {
    scopes_.push_back(std::move(scope));
    auto result = work();
    scopes_.pop_back();
    return result;
  }
  [[nodiscard]] Scope inner(Variables variables = {}) const {
    return {std::move(variables), scopes_.size() - 1};
  }

  Flow run(const Node& node) {
    spend(1);
    const std::vector<Node>& parts = node.children;
    switch (node.type) {
      case Type::kPrint:
        spend(writer_.write(to_text(weighed(parts[0])), parts[0].type != Type::kConstant));
        return Flow::kNext;
      case Type::kIf: {
        size_t i = 0;
        while (i + 1 < parts.size() && !is_true(evaluate(parts[i]))) i += 2;
        return i < parts.size() ? run(parts[std::min(i + 1, parts.size() - 1)]) : Flow::kNext;
      }
      case Type::kFor:
        return run_loop(node, evaluate(parts[1]));
      case Type::kSet:
        assign(parts[0], evaluate(parts[1]));
        return Flow::kNext;
      case Type::kBreak:
        return Flow::kBreak;
      case Type::kContinue:
        return Flow::kContinue;
      case Type::kScope:
        return in_scope(inner(), [&] { return run(parts[0]); });
      case Type::kGeneration: {
        const size_t begin = writer_.size();
        const Flow flow = run(parts[0]);
        writer_.mark_generation(begin);
        return flow;
      }
      default:
        for (const Node& part : parts) {
          if (const Flow flow = run(part); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
    }
  }

  Flow run_loop(const Node& node, const Datum& over) {
    const Node& target = node.children[0];
    std::vector<Datum> items = elements(over);
    std::erase_if(items, [&](const Datum& item) {
      return in_scope(inner(), [&] {
        assign(target, item);
        return !is_true(evaluate(node.children[2]));
      });
    });
    if (items.empty()) return in_scope(inner(), [&] { return run(node.children[4]); });
    const Datum again = node.name == "recursive" ? make(Macro{&node, scopes_.size() - 1}) : Datum();
    Flow flow = Flow::kNext;
    for (size_t i = 0; i < items.size() && flow != Flow::kBreak; ++i) {
      const size_t begin = writer_.size();
      flow = in_scope(inner({{"loop", describe_pass(items, i)}, {"loop()", again}}), [&] {
        assign(target, items[i]);
        return run(node.children[3]);
      });
      if (items[i]["role"].is_defined()) writer_.mark_pass(begin, items[i].identity());
    }
    return Flow::kNext;
  }

  Datum describe_pass(const std::vector<Datum>& items, size_t index) {
    spend(50);
    const auto i = static_cast<int64_t>(index);
    const int64_t size = std::ssize(items);
    return Datum::object(
        {"index", "index0", "revindex", "revindex0", "first", "last", "length", "depth", "depth0",
         "previtem", "nextitem"},
        {Datum::integer(i + 1), Datum::integer(i), Datum::integer(size - i),
         Datum::integer(size - i - 1), Datum::boolean(i == 0), Datum::boolean(i + 1 == size),
         Datum::integer(size), Datum::integer(recursions_ + 1), Datum::integer(recursions_),
         i > 0 ? items[i - 1] : Datum(), i + 1 < size ? items[i + 1] : Datum()});
  }

  void assign(const Node& target, const Datum& value) {
    spend(1);
    if (target.type == Type::kVariable) {
      scopes_.back().variables[target.name] = value;
    } else if (target.type == Type::kTuple) {
      spend(value.as_string().size() + value.items().size());
      const std::vector<Datum> items = elements(value);
      if (items.size() != target.children.size()) {
        throw BadRecord("it can't unpack {} into {} names", describe(value),
                        target.children.size());
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
    } else if (auto* contents = entity<Variables>(evaluate(target.children[0]))) {
      (*contents)[to_text(weighed(target.children[1]))] = value;
    } else {
      throw BadRecord("only a namespace can be changed");
    }
  }

  [[nodiscard]] Datum look_up(std::string_view name) const {
    for (size_t i = scopes_.size() - 1;; i = scopes_[i].parent) {
      const Variables& variables = scopes_[i].variables;
      if (const auto found = variables.find(name); found != variables.end()) return found->second;
      if (i == 0) break;
    }
    const Datum& global = globals_[name];
    return !global.is_defined() && is_function(name) ? kBuiltIn : global;
  }

  Datum make(Entity made) {
    spend(100);
    entities_.push_back(std::move(made));
    return Datum::opaque(std::ssize(entities_) - 1);
  }
  // Null unless the value is one of these.
  template <typename Kind>
  Kind* entity(const Datum& value) {
    const bool is_own = value.kind() == Datum::Kind::kOpaque && value.as_integer() >= 0;
    return is_own ? std::get_if<Kind>(&entities_[value.as_integer()]) : nullptr;
  }

  // Evaluates what is about to be read from end to end.
  Datum weighed(const Node& node) { return paid_for(evaluate(node)); }
  Datum paid_for(Datum value) {
    spend(value.weight());
    return value;
  }

  // Evaluates what is about to be counted or cut, without a look inside its items.
  Datum counted(const Node& node) {
    Datum value = evaluate(node);
    spend(value.as_string().size());
    return value;
  }

  Datum evaluate(const Node& node) {
    spend(1);
    line_ = node.line;
    const std::vector<Node>& parts = node.children;
    switch (node.type) {
      case Type::kConstant:
        return node.constant;
      case Type::kVariable:
        return look_up(node.name);
      case Type::kConditional:
        return evaluate(parts[is_true(evaluate(parts[1])) ? 0 : 2]);
      case Type::kList:
        return Datum::list(collect(parts).positional);
      case Type::kTuple:
        return Datum::list(collect(parts).positional, Datum::Flavor::kTuple);
      case Type::kDictionary:
        return dictionary(collect(parts).positional);
      case Type::kOperator:
        return evaluate_operator(node);
      case Type::kMember:
      case Type::kAttribute:
        return evaluate_member(node);
      case Type::kSlice:
        return evaluate_slice(node);
      case Type::kMacro:
        return make(Macro{&node, scopes_.size() - 1});
      case Type::kScope:
        return writer_.capture([&] { run(node); });
      case Type::kFunction:
        return evaluate_function(node);
      default:
        return evaluate_call(node);
    }
  }

  Datum evaluate_slice(const Node& node) {
    const Datum object = counted(node.children[0]);
    spend(object.items().size());
    const Arguments bounds = collect(std::span(node.children).subspan(1));
    return slice(object, bounds.get(0), bounds.get(1), bounds.get(2));
  }

  Datum evaluate_member(const Node& node) {
    const Datum object = counted(node.children[0]);
    const Datum key = weighed(node.children[1]);
    if (const auto* contents = entity<Variables>(object)) {
      const auto found = contents->find(key.as_string());
      return found != contents->end() ? found->second : Datum();
    }
    // A dictionary's methods come before its keys after a dot, and after them in brackets.
    const std::string_view name = key.as_string();
    const bool is_method = object.is_object() &&
                           (name == "items" || name == "keys" || name == "values" || name == "get");
    Datum found = member(object, key);
    return is_method && (node.type == Type::kAttribute || !found.is_defined()) ? kBuiltIn : found;
  }

  Datum evaluate_operator(const Node& node) {
    if (node.name == "not") return Datum::boolean(!is_true(evaluate(node.children[0])));
    if (node.name == "and" || node.name == "or") {
      const Datum left = evaluate(node.children[0]);
      return is_true(left) == (node.name == "or") ? left : evaluate(node.children[1]);
    }
    const Datum left = weighed(node.children[0]);
    Datum result = apply_operator(node.name, left, weighed(node.children[1]));
    return node.name == "*" || node.name == "%" ? paid_for(std::move(result)) : result;
  }

  Datum evaluate_function(const Node& node) {
    const Datum callee = look_up(node.name == "loop" ? "loop()" : node.name);
    if (const auto* macro = entity<Macro>(callee))
      return call(*macro, collect(node.children, &Renderer::evaluate));
    if (auto* joiner = entity<Joiner>(callee)) {
      return std::exchange(joiner->is_used, true) ? joiner->separator : text_value("");
    }
    const Arguments arguments = collect(node.children);
    if (node.name == "joiner") return make(Joiner{arguments.get(0, "sep", text_value(", "))});
    if (node.name != "namespace") return paid_for(apply_function(node.name, arguments));
    Variables contents;
    for (const Datum& pair : pairs(apply_function("dict", arguments))) {
      contents[to_text(pair.items()[0])] = pair.items()[1];
    }
    return make(std::move(contents));
  }

  Datum call(const Macro& macro, const Arguments& arguments) {
    const Node& node = *macro.node;
    spend(50);
    call_depth_ += node.height + 4;
    if (call_depth_ > kMaxCallDepth) throw BadRecord("its macros call each other too deep");
    // A macro that has outlived its scope still sees the outermost.
    Datum text = in_scope({.parent = macro.scope < scopes_.size() ? macro.scope : 0}, [&] {
      if (node.type == Type::kFor) return run_again(node, arguments.get(0));
      bind(node.children[0].children, arguments);
      return evaluate(node.children[1]);
    });
    call_depth_ -= node.height + 4;
    return text;
  }

  Datum run_again(const Node& loop, const Datum& over) {
    ++recursions_;
    Datum text = writer_.capture([&] { run_loop(loop, over); });
    --recursions_;
    return text;
  }

  void bind(const std::vector<Node>& parameters, const Arguments& arguments) {
    Variables& variables = scopes_.back().variables;
    variables["caller"] = Datum();
    std::vector<Datum> others;
    for (size_t i = 0; i < arguments.names.size(); ++i) {
      const std::string& name = arguments.names[i];
      if (name == "caller") {
        variables[name] = arguments.named[i];
      } else if (std::ranges::count(parameters, name, &Node::name) == 0) {
        others.insert(others.end(), {Datum::string(name), arguments.named[i]});
      }
    }
    variables["kwargs"] = paid_for(dictionary(others));
    variables["varargs"] =
        paid_for(Datum::list(arguments.after(parameters.size()).positional, Datum::Flavor::kTuple));
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string& name = parameters[i].name;
      const bool is_given =
          i < arguments.positional.size() || std::ranges::count(arguments.names, name) > 0;
      variables[name] = is_given ? arguments.get(i, name) : evaluate(parameters[i].children[0]);
    }
  }

  Datum evaluate_call(const Node& node) {
    // "messages | length" stands inside loops, and so do tests.
    const bool is_cheap =
        node.children.size() == 1 && (node.type == Type::kTest || node.name == "length");
    const Datum subject = is_cheap ? counted(node.children[0]) : weighed(node.children[0]);
    const Arguments arguments = collect(std::span(node.children).subspan(1));
    if (node.type == Type::kTest) return Datum::boolean(apply_test(node.name, subject, arguments));
    return paid_for(node.type == Type::kFilter ? apply_filter(node.name, subject, arguments)
                                               : apply_method(node.name, subject, arguments));
  }

  Arguments collect(std::span<const Node> nodes,
                    Datum (Renderer::*take)(const Node&) = &Renderer::weighed) {
    Arguments arguments;
    for (const Node& node : nodes) {
      if (node.type != Type::kKeyword) {
        arguments.positional.push_back((this->*take)(node));
      } else if (node.name == "*") {
        std::ranges::copy(elements(weighed(node.children[0])),
                          std::back_inserter(arguments.positional));
      } else if (node.name == "**") {
        for (const Datum& pair : pairs(weighed(node.children[0]))) {
          arguments.names.push_back(to_text(pair.items()[0]));
          arguments.named.push_back(pair.items()[1]);
        }
      } else {
        arguments.names.push_back(node.name);
        arguments.named.push_back((this->*take)(node.children[0]));
      }
    }
    return arguments;
  }

  const Datum& globals_;
  size_t work_left_;
  std::deque<Scope> scopes_{Scope()};
  std::deque<Entity> entities_;
  Writer writer_;
  int call_depth_ = 0;
  int recursions_ = 0;
  int line_ = 1;
};

[[noreturn]] void refuse(std::string_view name, int line, const TemplateFault& fault) {
  throw InputError(
      "{}, line {}: {}; simplify the template, or give records that are already "
      "rendered as text or tokenised",
      name, line, fault.what());
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  try {
    if (source.size() > kMaxTemplateBytes) throw TemplateFault("it is longer than 1 MiB").on(1);
    std::vector<Token> tokens = split_tokens(source);
    for (const Token& token : tokens) {
      if (token.type == Token::Type::kName) names_.insert(token.text);
    }
    root_ = std::make_shared<const Node>(parse_template(std::move(tokens)));
  } catch (const TemplateFault& fault) {
    refuse(name_, fault.line, fault);
  }
}

Output Template::render(const Datum& variables) const {
  Renderer renderer(variables);
  try {
    return renderer.render(*root_);
  } catch (const TemplateFault& fault) {
    refuse(name_, renderer.line(), fault);
  } catch (const BadRecord& fault) {
    throw BadRecord("the chat template stops at its line {}: {}", renderer.line(), fault.what());
  }
}

}  // namespace riata::jinja
