#include "data/corpus.h"

#include <chrono>
#include <map>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "data/token_columns.h"

namespace riata {
namespace {

bool has(const Record& record, std::string_view name) {
  const Datum& value = record.fields.field(name);
  return value.is_defined() && !value.is_null();
}

// Plain text is a record with one field, "text".
Datum fields_of(const Record& record) {
  if (record.fields.is_defined()) return record.fields;
  return Datum::object({"text"}, {Datum::string(std::string(record.text))});
}

std::string usual_role(std::string_view speaker) {
  static const std::map<std::string, std::string> kRoles{
      {"human", "user"},    {"gpt", "assistant"},   {"chatgpt", "assistant"},
      {"bot", "assistant"}, {"model", "assistant"}, {"observation", "tool"}};
  const std::string name = lower_case(trim(speaker));
  const auto found = kRoles.find(name);
  return found != kRoles.end() ? found->second : name;
}

Datum usual_message(const Datum& message, size_t number) {
  const bool is_sharegpt = !message["role"].is_defined();
  const std::string_view role_key = is_sharegpt ? "from" : "role";
  const std::string_view content_key = is_sharegpt ? "value" : "content";
  const Datum& content = message.field(content_key);
  const bool has_content = content.is_string() || content.is_list();
  if (!message.field(role_key).is_string() || !(has_content || message["tool_calls"].is_list())) {
    throw BadRecord(R"(message {} needs a "role" and a "content", or a "from" and a "value", that )"
                    "are text (its fields: {})",
                    number, list_keys(message));
  }
  std::vector<std::string> keys;
  std::vector<Datum> items;
  for (size_t i = 0; i < message.keys().size(); ++i) {
    const std::string& key = message.keys()[i];
    const Datum& item = message.items()[i];
    const bool is_role = same_name(key, role_key);
    const bool is_content = same_name(key, content_key);
    // Parquet and Arrow give every message the fields that any of them has, as nulls.
    if (item.is_null() && !is_content) continue;
    keys.push_back(is_role ? "role" : is_content ? "content" : key);
    items.push_back(is_role ? Datum::string(usual_role(item.as_string())) : item);
  }
  return Datum::object(std::move(keys), std::move(items));
}

// A table's cell holds a chat as JSON.
Datum chat_or_text(const Datum& field) {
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

bool is_yes_or_no(const Datum& value) {
  const std::string word = lower_case(trim(to_text(value)));
  return word == "true" || word == "false" || word == "0" || word == "1" || word == "0.0" ||
         word == "1.0";
}

}  // namespace

Datum list_field(const Datum& record, std::string_view name) {
  const Datum& value = record.field(name);
  return value.as_string().starts_with('[') ? from_json(value.as_string()) : value;
}

RecordLayout::RecordLayout(const DataOptions& options)
    : has_template_(options.source_template || options.target_template) {
  if (options.text_field) {
    if (options.source_template) {
      throw InputError("--text-field and --source-template both say what to read; keep one");
    }
    text_field_ = *options.text_field;
    source_ = FieldTemplate::of_field(text_field_, "--text-field");
  }
  if (options.source_template) {
    source_ = FieldTemplate(*options.source_template, "--source-template");
  }
  if (options.target_template) {
    target_ = FieldTemplate(*options.target_template, "--target-template");
  }
}

std::vector<std::string> RecordLayout::columns() const {
  if (source_.empty() && target_.empty()) {
    return {"text",          "prompt",         "completion",      "messages",
            "conversations", "system",         "tools",           "input_ids",
            "labels",        "attention_mask", "completion_mask", "assistant_masks",
            "seq_lengths",   "position_ids",   "label",           "chosen",
            "rejected"};
  }
  std::vector<std::string> names = source_.columns();
  for (const std::string& name : target_.columns()) names.push_back(name);
  if (source_.empty()) names.insert(names.end(), {"text", "prompt"});
  if (!has_template_) names.insert(names.end(), {"system", "tools"});
  return names;
}

Datum RecordLayout::chat_field(const Record& record) const {
  if (!text_field_.empty()) return chat_or_text(record.fields.field(text_field_));
  return list_field(record.fields, has(record, "messages") ? "messages" : "conversations");
}

RecordLayout::Form RecordLayout::form_of(const Record& record) const {
  if (!target_.empty()) return Form::kPair;
  if (has_template_ || !record.fields.is_defined()) return Form::kText;
  if (!text_field_.empty()) {
    const Datum field = chat_field(record);
    const Datum first = field.is_list() && !field.items().empty() ? field.items()[0] : Datum();
    return first["role"].is_defined() || first["from"].is_defined() ? Form::kChat : Form::kText;
  }
  if (has(record, "input_ids")) return Form::kTokens;
  if (has(record, "messages") || has(record, "conversations")) return Form::kChat;
  return !has(record, "text") && record.fields.field("completion").is_defined() ? Form::kPair
                                                                                : Form::kText;
}

bool RecordLayout::has_answer(const Record& record) const {
  const Form form = form_of(record);
  return form == Form::kTokens ? marks_answers(record.fields) : form != Form::kText;
}

bool RecordLayout::is_judged(const Record& record) const {
  if (!source_.empty() || !target_.empty() || !record.fields.is_defined()) return false;
  const bool is_ranked = has(record, "chosen") || has(record, "rejected");
  if (!is_ranked && !has(record, "label")) return false;
  const Form form = form_of(record);
  if (is_ranked && form == Form::kText && !has(record, "text")) {
    throw WrongKind(
        "the record has a chosen and a rejected answer, and no task learns from preferences; to "
        "learn the chosen ones alone, give --target-template '{{chosen}}' or --text-field chosen");
  }
  if (has_answer(record) && is_yes_or_no(record.fields.field("label"))) {
    throw WrongKind(
        "the record's label says whether its answer is good, as for KTO, and no task reads that. "
        "Keep only the good answers and drop the column; if it means something else, name the "
        "fields with --text-field or the templates");
  }
  return true;
}

void RecordLayout::fill_source(const Record& record, FilledText& out) const {
  if (!record.fields.is_defined() && !has_template_) {
    out.fields.push_back({out.text.size(), out.text.size() + record.text.size()});
    out.text += record.text;
  } else if (!source_.empty()) {
    source_.fill(fields_of(record), out);
  } else {
    // A null is an empty prompt.
    const bool may_be_prompt = target_.empty() || record.fields.field("prompt").is_defined();
    const bool is_prompt = form_of(record) == Form::kPair &&
                           (has(record, "prompt") || (may_be_prompt && !has(record, "text")));
    (is_prompt ? prompt_ : text_).fill(fields_of(record), out);
  }
}

void RecordLayout::fill_target(const Record& record, FilledText& out) const {
  (target_.empty() ? completion_ : target_).fill(fields_of(record), out);
}

Datum RecordLayout::messages(const Record& record) const {
  const Datum given = chat_field(record);
  if (!given.is_list()) throw BadRecord("the chat is {}, not a list of messages", describe(given));
  std::vector<Datum> messages;
  for (const Datum& message : given.items()) {
    messages.push_back(usual_message(message, messages.size() + 1));
  }
  const Datum& system = record.fields.field("system");
  if (!system.as_string().empty() && !messages.empty() &&
      messages.front()["role"].as_string() != "system") {
    messages.insert(messages.begin(),
                    Datum::object({"role", "content"}, {Datum::string("system"), system}));
  }
  return Datum::list(std::move(messages));
}

std::string Corpus::fingerprint() const {
  uint64_t own = 0;
  world_.together([&] { own = hash_contents(files_, {world_.rank(), world_.size()}); });
  uint64_t sum = 0;
  for (const int64_t part : world_.all_gather(static_cast<int64_t>(own))) {
    sum += static_cast<uint64_t>(part);
  }
  return to_hex(sum);
}

int64_t Corpus::read(const ReadOptions& options,
                     const std::function<void(const Record&)>& use) const {
  // The ranks meet by the clock, so none waits for another, and an error soon stops them all.
  constexpr std::chrono::seconds kRound{5};
  RecordReader reader(files_, {world_.rank(), world_.size()}, options);
  const auto start = Clock::now();
  for (bool has_more = true;;) {
    world_.together([&] {
      for (const auto end = Clock::now() + kRound; has_more && Clock::now() < end;) {
        has_more = reader.read_next(use);
      }
    });
    if (!world_.any(has_more)) break;
    const auto done = static_cast<double>(world_.sum(static_cast<int64_t>(reader.bytes_read())));
    const auto total = static_cast<double>(total_bytes(files_));
    const double seconds = seconds_since(start);
    log::info("read {:.0f}% of {}, {} left", 100 * done / total, log::bytes(total),
              done > 0 ? log::duration(seconds * (total - done) / done) : "some time");
  }
  const int64_t skipped = world_.sum(reader.skipped());
  if (skipped > 0) {
    const auto first = world_.min(reader.skipped() > 0 ? world_.rank() : world_.size());
    log::loss("skipped {} bad record{}; the first is {}", log::count(skipped),
              skipped == 1 ? "" : "s",
              world_.broadcast(reader.first_skipped(), static_cast<int>(first)));
  }
  return skipped;
}

void for_each_text(const Corpus& corpus, const DataOptions& options,
                   const std::function<void(std::string_view)>& use) {
  using Form = RecordLayout::Form;
  const RecordLayout layout(options);
  const ReadOptions reading{.columns = layout.columns(),
                            .passages = !layout.has_template(),
                            .skip_bad_records = options.skip_bad_records};
  corpus.read(reading, [&](const Record& record) {
    const Form form = layout.form_of(record);
    if (form == Form::kChat) {
      const Datum messages = layout.messages(record);
      for (const Datum& message : messages.items()) use(message["content"].as_string());
      return;
    }
    FilledText source;
    FilledText target;
    layout.fill_source(record, source);
    if (form == Form::kPair) layout.fill_target(record, target);
    use(source.text);
    if (form == Form::kPair) use(target.text);
  });
}

}  // namespace riata
