#include <algorithm>
#include <charconv>
#include <optional>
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
        adopt(node, make(Type::kPrint, "", tuple_or(&Parser::expression)));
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

  // The body of a statement, with its closing word.
  Node scope(std::string_view end) {
    Node node = make(Type::kScope, "", body({end}));
    take();
    return node;
  }

  Node statement() {
    if (accept("if")) return if_statement();
    if (accept("for")) return for_statement();
    if (accept("set")) return set_statement();
    if (accept("with")) return with_statement();
    if (accept("break")) return make(Type::kBreak, "");
    if (accept("continue")) return make(Type::kContinue, "");
    if (accept("generation")) return make(Type::kGeneration, "", scope("endgeneration"));
    if (accept("filter"))
      return make(Type::kPrint, "", filtered_body(/*has_filter=*/true, "endfilter"));
    if (accept("macro")) {
      Node name = make(Type::kVariable, take_name());
      Node signature = parameters();
      return make(Type::kSet, "", std::move(name),
                  make(Type::kMacro, "", std::move(signature), scope("endmacro")));
    }
    if (accept("call")) {
      Node signature = sees({"("}) ? parameters() : make(Type::kList, "");
      Node callee = primary();
      if (callee.type != Type::kFunction) fail_expecting("a call");
      adopt(callee, make(Type::kKeyword, "caller",
                         make(Type::kMacro, "", std::move(signature), scope("endcall"))));
      return make(Type::kPrint, "", std::move(callee));
    }
    fail(fmt::format("the statement \"{:.40}\" is not supported here", peek().text));
  }

  Node parameters() {
    Node list = make(Type::kList, "");
    expect("(");
    separated(")", [&] {
      std::string name = take_name();
      adopt(list, make(Type::kKeyword, std::move(name), accept("=") ? expression() : constant({})));
    });
    return list;
  }

  // The filters stand before the body that they take.
  Node filtered_body(bool has_filter, std::string_view end) {
    std::vector<Node> filters;
    for (; has_filter; has_filter = accept("|")) filters.push_back(filter(constant({})));
    Node node = scope(end);
    for (const Node& each : filters) {
      node = make(Type::kFilter, each.name, std::move(node));
      for (size_t i = 1; i < each.children.size(); ++i) adopt(node, each.children[i]);
    }
    return node;
  }

  Node target() {
    const Level level(*this);
    if (accept("(")) {
      Node node = tuple_or(&Parser::target);
      expect(")");
      return node;
    }
    Node node = make(Type::kVariable, take_name());
    return accept(".")
               ? make(Type::kAttribute, "", std::move(node), constant(Datum::string(take_name())))
               : node;
  }

  Node set_statement() {
    Node names = tuple_or(&Parser::target);
    return make(Type::kSet, "", std::move(names),
                accept("=") ? tuple_or(&Parser::expression) : filtered_body(accept("|"), "endset"));
  }

  Node with_statement() {
    Node names = make(Type::kTuple, "");
    Node values = make(Type::kTuple, "");
    while (!sees({"%}"})) {
      adopt(names, target());
      expect("=");
      adopt(values, expression());
      if (!accept(",")) break;
    }
    Node start = make(Type::kSet, "", std::move(names), std::move(values));
    return make(Type::kScope, "", make(Type::kBlock, "", std::move(start), scope("endwith")));
  }

  // One item, or several with commas between.
  Node tuple_or(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!sees({","})) return first;
    Node node = make(Type::kTuple, "", std::move(first));
    while (accept(",") && !sees({")", "%}", "}}", "in", "="})) adopt(node, (this->*item)());
    return node;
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
    Node names = tuple_or(&Parser::target);
    expect("in");
    Node node = make(Type::kFor, "", std::move(names), tuple_or(&Parser::disjunction));
    adopt(node, accept("if") ? expression() : constant(Datum::boolean(true)));
    if (sees({"recursive"})) node.name = take();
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
  // "a < b < c" is "a < b and b < c".
  Node comparison() {
    constexpr int kLongestChain = 3;  // each link copies an operand
    Node left = sum();
    std::optional<Node> all;
    for (int links = 0;
         sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1));
         ++links) {
      if (links == kLongestChain || (links > 0 && left.height > 8))
        fail("a chain of comparisons is too long");
      const bool is_negated = accept("not");
      std::string symbol = take();
      Node right = sum();
      Node link = make(Type::kOperator, std::move(symbol), std::move(left), right);
      if (is_negated) link = make(Type::kOperator, "not", std::move(link));
      all = all ? make(Type::kOperator, "and", std::move(*all), std::move(link)) : std::move(link);
      left = std::move(right);
    }
    return all ? std::move(*all) : std::move(left);
  }
  Node sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain({"**"}, &Parser::filtered); }

  Node signed_value() {
    if (!sees({"-", "+"})) return postfix();
    const Level level(*this);
    std::string sign = take();
    return make(Type::kOperator, std::move(sign), constant(Datum::integer(0)), signed_value());
  }

  Node filter(Node subject) {
    Node node = make(Type::kFilter, take_name(), std::move(subject));
    if (accept("(")) arguments(node);
    return node;
  }

  Node test(Node subject) {
    const bool is_negated = accept("not");
    Node node = make(Type::kTest, take_name(), std::move(subject));
    if (accept("(")) {
      arguments(node);
    } else if (sees_test_argument()) {
      adopt(node, postfix());
    }
    return is_negated ? make(Type::kOperator, "not", std::move(node)) : node;
  }

  Node filtered() {
    Node node = signed_value();
    while (sees({"|", "is"}))
      node = take() == "is" ? test(std::move(node)) : filter(std::move(node));
    return node;
  }

  [[nodiscard]] bool sees_test_argument() const {
    const Token::Type type = peek().type;
    return type == Token::Type::kString || type == Token::Type::kNumber || sees({"[", "{"}) ||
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
        node = make(Type::kAttribute, "", std::move(node), constant(Datum::string(take_name())));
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
      const bool is_named = peek().type == Token::Type::kName && sees({"="}, 1);
      if (!is_named && !sees({"*", "**"})) return adopt(call, expression());
      std::string name = take();
      if (is_named) take();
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
      node = sees({")"}) ? make(Type::kTuple, "") : tuple_or(&Parser::expression);
      expect(")");
    } else {
      fail_expecting("a value");
    }
    return node;
  }

  Node number() {
    const std::string text = take();
    if (text.find_first_of(".eE") != std::string::npos)
      return constant(Datum::floating(read<double>(text)));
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
