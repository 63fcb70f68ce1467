#include <algorithm>
#include <charconv>
#include <utility>

#include "text/templates/jinja_syntax.h"

namespace riata::jinja {
namespace {

using Type = Node::Type;
using Words = std::initializer_list<std::string_view>;

// Bounds the recursion of parsing and of rendering.
constexpr int kMaxDepth = 200;

class Parser {
 public:
  explicit Parser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  Node parse() { return block({}); }

 private:
  // Counts one level of recursion while it lives.
  class Level {
   public:
    explicit Level(Parser& parser) : depth_(parser.depth_) {
      if (++depth_ > kMaxDepth) parser.fail("it is nested too deep");
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    int& depth_;
  };

  [[nodiscard]] const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  [[nodiscard]] bool sees(Words words, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.type == Token::Type::kName || token.type == Token::Type::kSymbol) &&
           std::ranges::count(words, token.text) > 0;
  }
  std::string take() {
    std::string text = peek().text;
    ++next_;
    return text;
  }
  bool accept(std::string_view word) { return sees({word}) && !take().empty(); }
  void expect(std::string_view word) {
    if (!accept(word)) fail_expecting(word);
  }
  std::string take_name() {
    if (peek().type != Token::Type::kName) fail_expecting("a name");
    return take();
  }
  [[noreturn]] void fail(std::string_view fault) const {
    throw TemplateFault("{}", fault).on(peek().line);
  }
  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    fail(fmt::format("\"{:.40}\" is not supported where {} should stand", peek().text, wanted));
  }

  void adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxDepth) fail("it is nested too deep");
    parent.children.push_back(std::move(child));
  }
  template <typename... Children>
  [[nodiscard]] Node make(Type type, std::string name, Children... children) const {
    Node node{.type = type, .name = std::move(name), .line = peek().line};
    (adopt(node, std::move(children)), ...);
    return node;
  }
  [[nodiscard]] Node constant(Datum value) const {
    return {.constant = std::move(value), .line = peek().line};
  }

  // Statements, up to a tag that starts with one of `ends`, whose "{%" is consumed.
  Node block(Words ends) {
    const Level level(*this);
    Node node = make(Type::kBlock, "");
    while (peek().type != Token::Type::kEnd) {
      if (peek().type == Token::Type::kText) {
        adopt(node, make(Type::kPrint, "", constant(Datum::string(take()))));
      } else if (accept("{{")) {
        adopt(node, make(Type::kPrint, "", expression()));
        expect("}}");
      } else {
        expect("{%");
        if (sees(ends)) return node;
        adopt(node, statement());
        expect("%}");
      }
    }
    if (ends.size() > 0) fail(fmt::format("{{% {} %}} is missing", *ends.begin()));
    return node;
  }

  Node body(Words ends) {
    expect("%}");
    return block(ends);
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) {
      Node target = postfix();
      if (target.type != Type::kVariable && target.type != Type::kMember) fail_expecting("a name");
      if (sees({"%}"})) fail("{% set %} with a body is not supported");
      expect("=");
      return make(Type::kSet, "", std::move(target), expression());
    }
    if (accept("generation")) {
      Node node = make(Type::kGeneration, "", body({"endgeneration"}));
      take();
      return node;
    }
    fail(fmt::format("the statement \"{:.40}\" is not supported here", peek().text));
  }

  Node if_statement() {
    Node node = make(Type::kIf, "");
    do {
      adopt(node, expression());
      adopt(node, body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (accept("else")) adopt(node, body({"endif"}));
    expect("endif");
    return node;
  }

  Node for_statement() {
    Node targets = make(Type::kList, "");
    do {
      adopt(targets, make(Type::kVariable, take_name()));
    } while (accept(","));
    expect("in");
    Node node = make(Type::kFor, "", std::move(targets), disjunction());
    adopt(node, accept("if") ? expression() : constant(Datum::boolean(true)));
    adopt(node, body({"endfor", "else"}));
    adopt(node, accept("else") ? body({"endfor"}) : make(Type::kBlock, ""));
    expect("endfor");
    return node;
  }

  // Expressions, from the loosest binding to the tightest.
  Node expression() {
    const Level level(*this);
    Node value = disjunction();
    if (!accept("if")) return value;
    Node condition = disjunction();
    return make(Type::kConditional, "", std::move(value), std::move(condition),
                accept("else") ? expression() : constant({}));
  }

  Node chain(Words symbols, Node (Parser::*operand)()) {
    Node left = (this->*operand)();
    while (sees(symbols)) {
      std::string symbol = take();
      left = make(Type::kOperator, std::move(symbol), std::move(left), (this->*operand)());
    }
    return left;
  }

  Node disjunction() { return chain({"or"}, &Parser::conjunction); }
  Node conjunction() { return chain({"and"}, &Parser::negation); }
  Node negation() {
    if (!accept("not")) return comparison();
    const Level level(*this);
    return make(Type::kOperator, "not", negation());
  }
  Node comparison() {
    const Words symbols{"==", "!=", "<", "<=", ">", ">=", "in"};
    Node left = sum();
    const bool is_negated = sees({"in"}, 1) && accept("not");
    if (!sees(symbols)) return left;
    std::string symbol = take();
    Node node = make(Type::kOperator, std::move(symbol), std::move(left), sum());
    if (sees(symbols)) fail("chained comparisons are not supported");
    return is_negated ? make(Type::kOperator, "not", std::move(node)) : node;
  }
  Node sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "//", "%"}, &Parser::filtered); }

  Node filtered() {
    Node node = accept("-") ? make(Type::kOperator, "-", constant(Datum::integer(0)), postfix())
                            : postfix();
    while (sees({"|", "is"})) {
      const bool is_test = take() == "is";
      const bool is_negated = is_test && accept("not");
      node = make(is_test ? Type::kTest : Type::kFilter, take_name(), std::move(node));
      if (accept("(")) {
        arguments(node);
      } else if (is_test && sees_test_argument()) {
        adopt(node, postfix());
      }
      if (is_negated) node = make(Type::kOperator, "not", std::move(node));
    }
    return node;
  }

  [[nodiscard]] bool sees_test_argument() const {
    const Token::Type type = peek().type;
    return type == Token::Type::kString || type == Token::Type::kNumber || sees({"["}) ||
           (type == Token::Type::kName && !sees({"and", "or", "if", "else", "is"}));
  }

  Node postfix() {
    Node node = primary();
    while (sees({".", "["})) {
      if (take() == "[") {
        node = subscript(std::move(node));
      } else if (peek().type == Token::Type::kNumber) {
        node = make(Type::kMember, "", std::move(node), primary());
      } else if (sees({"("}, 1)) {
        node = make(Type::kMethod, take_name(), std::move(node));
        expect("(");
        arguments(node);
      } else {
        node = make(Type::kMember, "", std::move(node), constant(Datum::string(take_name())));
      }
    }
    return node;
  }

  Node subscript(Node object) {
    const auto bound = [&] { return sees({":", "]"}) ? constant(Datum::null()) : expression(); };
    Node node = make(Type::kMember, "", std::move(object), bound());
    if (accept(":")) {
      node.type = Type::kSlice;
      adopt(node, bound());
      adopt(node, accept(":") ? bound() : constant(Datum::null()));
    }
    expect("]");
    return node;
  }

  // Calls `item` for each of the items that stand, with commas between, before `closer`.
  template <typename Item>
  void separated(std::string_view closer, Item item) {
    while (!sees({closer})) {
      item();
      if (!accept(",")) break;
    }
    expect(closer);
  }

  void arguments(Node& call) {
    separated(")", [&] {
      if (peek().type != Token::Type::kName || !sees({"="}, 1)) return adopt(call, expression());
      std::string name = take();
      take();
      adopt(call, make(Type::kKeyword, std::move(name), expression()));
    });
  }

  Node primary() {
    if (peek().type == Token::Type::kString) {
      std::string text;
      while (peek().type == Token::Type::kString) text += take();
      return constant(Datum::string(std::move(text)));
    }
    if (peek().type == Token::Type::kNumber) return number();
    if (sees({"true", "True", "false", "False"}))
      return constant(Datum::boolean(take().size() == 4));
    if (accept("none") || accept("None")) return constant(Datum::null());
    if (peek().type == Token::Type::kName) {
      Node node = make(Type::kVariable, take());
      if (!accept("(")) return node;
      node.type = Type::kFunction;
      arguments(node);
      return node;
    }
    return brackets();
  }

  Node brackets() {
    Node node = make(Type::kList, "");
    if (accept("[")) {
      separated("]", [&] { adopt(node, expression()); });
    } else if (accept("{")) {
      node.type = Type::kDictionary;
      separated("}", [&] {
        adopt(node, expression());
        expect(":");
        adopt(node, expression());
      });
    } else if (accept("(")) {
      Node first = expression();
      if (accept(")")) return first;
      expect(",");
      adopt(node, std::move(first));
      separated(")", [&] { adopt(node, expression()); });
    } else {
      fail_expecting("a value");
    }
    return node;
  }

  Node number() {
    const std::string text = take();
    if (text.find('.') != std::string::npos) return constant(Datum::floating(read<double>(text)));
    return constant(Datum::integer(read<int64_t>(text)));
  }

  template <typename Number>
  [[nodiscard]] Number read(std::string_view text) const {
    Number value{};
    if (std::from_chars(text.begin(), text.end(), value).ec != std::errc()) {
      fail("a number is too large");
    }
    return value;
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse_template(std::vector<Token> tokens) { return Parser(std::move(tokens)).parse(); }

}  // namespace riata::jinja
