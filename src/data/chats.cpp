#include "data/chats.h"

#include <map>

#include "options/table.h"

namespace riata {
namespace {

std::string usual_role(std::string_view speaker) {
  static const std::map<std::string, std::string> kRoles{{"human", "user"},
                                                         {"gpt", "assistant"},
                                                         {"chatgpt", "assistant"},
                                                         {"bot", "assistant"},
                                                         {"model", "assistant"},
                                                         {"observation", "tool"},
                                                         {"function_response", "tool"}};
  const std::string name = lower_case(trim(speaker));
  const auto found = kRoles.find(name);
  return found != kRoles.end() ? found->second : name;
}

Datum plain_message(const char* role, Datum content) {
  return Datum::object({"role", "content"}, {Datum::string(role), std::move(content)});
}

// From one function with its arguments or a list of them, perhaps as JSON.
Datum tool_calls_of(const Datum& given, size_t number) try {
  const Datum functions = given.is_string() ? from_json(given.as_string()) : given;
  std::vector<Datum> calls;
  for (const Datum& function : functions.is_list() ? functions.items() : std::span(&functions, 1)) {
    if (!function["name"].is_string()) throw BadRecord("it has no name");
    calls.push_back(Datum::object({"type", "function"}, {Datum::string("function"), function}));
  }
  return Datum::list(std::move(calls));
} catch (const BadRecord& fault) {
  throw BadRecord(
      R"(message {} is a function_call, which must be JSON with a "name" and "arguments": {})",
      number, fault.what());
}

Datum usual_message(const Datum& message, size_t number) {
  const bool is_sharegpt = !message.field("role").is_defined();
  const std::string_view role_key = is_sharegpt ? "from" : "role";
  const std::string_view content_key = is_sharegpt ? "value" : "content";
  std::vector<std::string> keys;
  std::vector<Datum> items;
  for (size_t i = 0; i < message.keys().size(); ++i) {
    const std::string& key = message.keys()[i];
    const Datum& item = message.items()[i];
    const bool is_role = same_name(key, role_key) && item.is_string();
    const bool is_content = same_name(key, content_key);
    // A file that was once a table gives every message the fields that any of them has, as nulls.
    if (item.is_null() && !is_content) continue;
    keys.push_back(is_role                  ? "role"
                   : is_content             ? "content"
                   : key == "function_call" ? "tool_calls"
                                            : key);
    items.push_back(is_role                  ? Datum::string(usual_role(item.as_string()))
                    : key == "function_call" ? tool_calls_of(item, number)
                                             : item);
  }
  Datum usual = Datum::object(std::move(keys), std::move(items));
  const std::string_view role = usual["role"].as_string();
  const Datum& content = usual["content"];
  if (role == "function_call") {
    const Datum calls = tool_calls_of(content, number);
    usual = with_member(with_member(usual, "role", Datum::string("assistant")), "content",
                        Datum::string(""));
    return with_member(usual, "tool_calls", calls);
  }
  if (usual["tool_calls"].is_string())
    return with_member(usual, "tool_calls", from_json(usual["tool_calls"].as_string()));
  const bool has_content =
      content.is_string() || content.is_list() || (role == "tool" && content.is_object());
  if (!usual["role"].is_string() || !(has_content || usual["tool_calls"].is_list())) {
    throw BadRecord(R"(message {} needs a "role" and a "content", or a "from" and a "value", that )"
                    "are text (its fields: {})",
                    number, list_keys(message));
  }
  return usual;
}

// A table's cell holds it as JSON, and may be empty.
Datum setting_of(const Datum& record, const char* name, Datum::Kind kind) {
  Datum value = record.field(name);
  try {
    if (value.is_string())
      value = trim(value.as_string()).empty() ? Datum() : from_json(value.as_string());
  } catch (const BadRecord& fault) {
    throw BadRecord("\"{}\" is text that isn't JSON ({}); write it with json.dumps", name,
                    fault.what());
  }
  if (kind == Datum::Kind::kList && value.is_object()) return Datum::list({value});
  if (value.kind() == kind) return value;
  if (!value.is_defined() || value.is_null()) return {};
  throw BadRecord("\"{}\" is {}, but must be {}", name, describe(value),
                  kind == Datum::Kind::kList ? "a list" : "an object");
}

Chat chat_of(const Datum& record, std::span<const Datum> given, size_t first_answer) {
  std::vector<Datum> messages;
  for (const Datum& message : given)
    messages.push_back(usual_message(message, messages.size() + 1));
  const Datum& system = record.field("system");
  if (!system.as_string().empty() && !messages.empty() &&
      messages.front()["role"].as_string() != "system") {
    messages.insert(messages.begin(), plain_message("system", system));
    ++first_answer;
  }
  Chat chat{Datum::list(std::move(messages)),
            setting_of(record, "tools", Datum::Kind::kList),
            {},
            {},
            first_answer};
  if (record.field("documents").is_list()) chat.documents = record.field("documents");
  const Datum variables = setting_of(record, "chat_template_kwargs", Datum::Kind::kObject);
  for (const std::string& key : variables.keys()) {
    const Datum& value = variables[key];
    if (value.is_null()) continue;
    if (key == "tools" || key == "documents") {
      (key == "tools" ? chat.tools : chat.documents) = value;
    } else {
      chat.variables = with_member(chat.variables, key, value);
    }
  }
  return chat;
}

}  // namespace

Datum messages_or_text(const Datum& field) {
  const std::string_view text = trim(field.as_string());
  const auto has_key = [&](const std::string& quote) {
    return text.find(quote + "role" + quote + ":") != std::string_view::npos ||
           text.find(quote + "from" + quote + ":") != std::string_view::npos;
  };
  if (!text.starts_with('[') || !text.ends_with(']')) return field;
  if (text.starts_with("[{'") && has_key("'")) {
    throw BadRecord("the chat is written as Python prints it; write it with json.dumps");
  }
  return has_key("\"") && trim(text.substr(1)).starts_with('{') ? from_json(text) : field;
}

bool is_list_of_messages(const Datum& field) {
  const Datum first = field.is_list() && !field.items().empty() ? field.items()[0] : Datum();
  return first["role"].is_defined() || first["from"].is_defined();
}

Chat read_chat(const Datum& record, const Datum& messages) {
  if (!messages.is_list())
    throw BadRecord("the chat is {}, not a list of messages", describe(messages));
  return chat_of(record, messages.items(), 0);
}

Chat read_chat(const Datum& record, const Datum& prompt, const Datum& completion) {
  std::vector<Datum> messages;
  const auto add = [&](const Datum& side, const char* role) {
    if (side.is_list()) {
      messages.insert(messages.end(), side.items().begin(), side.items().end());
    } else if (side.is_defined() && !side.is_null()) {
      messages.push_back(side.is_object() ? side : plain_message(role, side));
    }
  };
  add(prompt, "user");
  const size_t first_answer = messages.size();
  add(completion, "assistant");
  return chat_of(record, messages, first_answer);
}

}  // namespace riata
