// Walks a template's tree.
#include "text/templates/jinja.h"

#include <algorithm>
#include <map>
#include <span>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"

namespace riata::jinja {
namespace {

using Type = Node::Type;
using Variables = std::map<std::string, Datum, std::less<>>;

constexpr size_t kMaxTemplateBytes = size_t{1} << 20;

// A namespace is the one thing that a template can change, so it is held as a number under this
// key, which no JSON can spell, and its contents lie with the renderer.
constexpr std::string_view kNamespaceKey = "\xFF";

class Renderer {
 public:
  // A template that does work out of all proportion to its input is stopped.
  explicit Renderer(const Datum& variables)
      : globals_(variables), work_left_(5'000'000 + 2'000 * variables.weight()) {}

  Output render(const Node& root) {
    run(root);
    return std::move(output_);
  }
  [[nodiscard]] int line() const { return line_; }

 private:
  void spend(size_t work) {
    if (work > work_left_) throw BadRecord("it does too much work for a chat of this size");
    work_left_ -= work;
  }

  void run(const Node& node) {
    spend(1);
    const std::vector<Node>& parts = node.children;
    const size_t begin = output_.text.size();
    if (node.type == Type::kPrint) {
      output_.text += to_text(weighed(parts[0]));
      check_size(static_cast<double>(output_.text.size()));
    } else if (node.type == Type::kIf) {
      size_t i = 0;
      while (i + 1 < parts.size() && !is_true(evaluate(parts[i]))) i += 2;
      if (i < parts.size()) run(parts[std::min(i + 1, parts.size() - 1)]);
    } else if (node.type == Type::kFor) {
      run_loop(node);
    } else if (node.type == Type::kSet) {
      assign(parts[0], evaluate(parts[1]));
    } else {
      for (const Node& part : parts) run(part);
      if (node.type == Type::kGeneration)
        output_.generations.push_back({begin, output_.text.size()});
    }
  }

  void run_loop(const Node& node) {
    const Node& targets = node.children[0];
    std::vector<Datum> items = elements(evaluate(node.children[1]));
    // What a pass sets lasts only for that pass.
    scopes_.emplace_back();
    std::erase_if(items, [&](const Datum& item) {
      unpack(targets, item);
      return !is_true(evaluate(node.children[2]));
    });
    for (size_t i = 0; i < items.size(); ++i) {
      scopes_.back() = {{"loop", describe_pass(items, i)}};
      unpack(targets, items[i]);
      const size_t begin = output_.text.size();
      run(node.children[3]);
      if (items[i].is_object() && output_.text.size() > begin) {
        output_.passes.push_back({items[i].identity(), {begin, output_.text.size()}});
      }
    }
    scopes_.back().clear();
    if (items.empty()) run(node.children[4]);
    scopes_.pop_back();
  }

  Datum describe_pass(const std::vector<Datum>& items, size_t index) {
    spend(50);
    const auto i = static_cast<int64_t>(index);
    const int64_t size = std::ssize(items);
    return Datum::object({"index", "index0", "revindex", "revindex0", "first", "last", "length",
                          "previtem", "nextitem"},
                         {Datum::integer(i + 1), Datum::integer(i), Datum::integer(size - i),
                          Datum::integer(size - i - 1), Datum::boolean(i == 0),
                          Datum::boolean(i + 1 == size), Datum::integer(size),
                          i > 0 ? items[i - 1] : Datum(), i + 1 < size ? items[i + 1] : Datum()});
  }

  void unpack(const Node& targets, const Datum& item) {
    const size_t count = targets.children.size();
    if (count == 1) return assign(targets.children[0], item);
    if (!item.is_list() || item.items().size() != count) {
      throw BadRecord("it can't unpack {} into {} names", describe(item), count);
    }
    for (size_t i = 0; i < count; ++i) assign(targets.children[i], item.items()[i]);
  }

  void assign(const Node& target, const Datum& value) {
    spend(1);
    if (target.type == Type::kVariable) {
      scopes_.back()[target.name] = value;
      return;
    }
    const Datum holder = evaluate(target.children[0]);
    const std::string key = to_text(weighed(target.children[1]));
    if (!holder[kNamespaceKey].is_defined()) throw BadRecord("only a namespace can be changed");
    namespaces_[holder[kNamespaceKey].as_integer()][key] = value;
  }

  [[nodiscard]] Datum look_up(std::string_view name) const {
    for (size_t i = scopes_.size(); i-- > 0;) {
      if (const auto found = scopes_[i].find(name); found != scopes_[i].end()) return found->second;
    }
    // Templates ask whether this function is defined before they call it.
    return name == "strftime_now" ? Datum::boolean(true) : globals_[name];
  }

  // Evaluates what is about to be read from end to end.
  Datum weighed(const Node& node) {
    Datum value = evaluate(node);
    if (value[kNamespaceKey].is_defined()) throw BadRecord("a namespace is used as a value");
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
      case Type::kDictionary:
        return make_dictionary(collect(parts).positional);
      case Type::kOperator:
        return evaluate_operator(node);
      case Type::kMember:
        return evaluate_member(node);
      case Type::kSlice: {
        const Datum object = counted(parts[0]);
        spend(object.items().size());
        const Arguments bounds = collect(std::span(parts).subspan(1));
        return slice(object, bounds.get(0), bounds.get(1), bounds.get(2));
      }
      case Type::kFunction:
        return evaluate_function(node);
      default:
        return evaluate_call(node);
    }
  }

  Datum evaluate_member(const Node& node) {
    const Datum object = counted(node.children[0]);
    const Datum key = weighed(node.children[1]);
    if (!object[kNamespaceKey].is_defined()) return member(object, key);
    const Variables& contents = namespaces_[object[kNamespaceKey].as_integer()];
    const auto found = contents.find(key.as_string());
    return found != contents.end() ? found->second : Datum();
  }

  Datum evaluate_operator(const Node& node) {
    if (node.name == "not") return Datum::boolean(!is_true(evaluate(node.children[0])));
    if (node.name == "and" || node.name == "or") {
      const Datum left = evaluate(node.children[0]);
      return is_true(left) == (node.name == "or") ? left : evaluate(node.children[1]);
    }
    const Datum left = weighed(node.children[0]);
    return apply_operator(node.name, left, weighed(node.children[1]));
  }

  Datum evaluate_function(const Node& node) {
    const Arguments arguments = collect(node.children);
    if (node.name != "namespace") return paid_for(apply_function(node.name, arguments));
    if (!arguments.positional.empty()) throw TemplateFault("namespace takes only named arguments");
    spend(100);
    Variables& contents = namespaces_.emplace_back();
    for (size_t i = 0; i < arguments.names.size(); ++i) {
      contents[arguments.names[i]] = arguments.named[i];
    }
    return Datum::object({std::string(kNamespaceKey)},
                         {Datum::integer(std::ssize(namespaces_) - 1)});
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

  Datum paid_for(Datum value) {
    spend(value.weight());
    return value;
  }

  Arguments collect(std::span<const Node> nodes) {
    Arguments arguments;
    for (const Node& node : nodes) {
      if (node.type == Type::kKeyword) {
        arguments.names.push_back(node.name);
        arguments.named.push_back(weighed(node.children[0]));
      } else {
        arguments.positional.push_back(weighed(node));
      }
    }
    return arguments;
  }

  static Datum make_dictionary(const std::vector<Datum>& parts) {
    std::vector<std::string> keys;
    std::vector<Datum> items;
    for (size_t i = 0; i < parts.size(); i += 2) {
      if (!parts[i].is_string()) throw TemplateFault("a dictionary's keys must be strings");
      keys.push_back(to_text(parts[i]));
      items.push_back(parts[i + 1]);
    }
    return Datum::object(std::move(keys), std::move(items));
  }

  const Datum& globals_;
  size_t work_left_;
  std::vector<Variables> scopes_{Variables()};
  std::vector<Variables> namespaces_;
  Output output_;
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
    root_ = std::make_shared<const Node>(parse_template(split_tokens(source)));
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
