#include "data/record_layout.h"

#include <array>

#include "data/token_columns.h"

namespace riata {
namespace {

bool has(const Record& record, std::string_view name) {
  const Datum& value = record.fields.field(name);
  return value.is_defined() && !value.is_null();
}

// Plain text is a record with one field, "text".
Datum as_fields(const Record& record) {
  if (record.fields.is_defined()) return record.fields;
  return Datum::object({"text"}, {Datum::string(std::string(record.text))});
}

bool has_messages(const Record& record) {
  return has(record, "messages") || has(record, "conversations");
}

Datum side_of(const Record& record, std::string_view name) {
  return messages_or_text(record.fields.field(name));
}

// A message's content may be null by right.
Datum without_nulls(const Datum& value) {
  if (!value.is_list() && !value.is_object()) return value;
  std::vector<std::string> keys;
  std::vector<Datum> items;
  for (size_t i = 0; i < value.items().size(); ++i) {
    if (value.is_object()) {
      if (value.items()[i].is_null() &&
          !(value.keys()[i] == "content" && value["role"].is_defined()))
        continue;
      keys.push_back(value.keys()[i]);
    }
    items.push_back(without_nulls(value.items()[i]));
  }
  return value.is_list() ? Datum::list(std::move(items))
                         : Datum::object(std::move(keys), std::move(items));
}

// What GLUE and its like call the texts to classify, in the order that they are looked for.
constexpr std::array<std::array<std::string_view, 2>, 7> kUsualTexts{{{"text", "text_pair"},
                                                                      {"sentence1", "sentence2"},
                                                                      {"premise", "hypothesis"},
                                                                      {"question1", "question2"},
                                                                      {"question", "sentence"},
                                                                      {"text", ""},
                                                                      {"sentence", ""}}};

std::string filled(const FieldTemplate& pattern, const Record& record) {
  FilledText out;
  pattern.fill(as_fields(record), out);
  return std::move(out.text);
}

}  // namespace

Datum list_field(const Datum& record, std::string_view name) {
  const Datum& value = record.field(name);
  return value.as_string().starts_with('[') ? from_json(value.as_string()) : value;
}

RecordLayout::RecordLayout(const DataOptions& options)
    : skips_bad_records_(options.skip_bad_records),
      label_field_(options.label_field.value_or("")),
      text_pair_field_(options.text_pair_field.value_or("")),
      has_template_(options.source_template || options.target_template) {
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

std::vector<RecordLayout> RecordLayout::of_sources(const DataOptions& options) {
  std::vector<RecordLayout> layouts;
  for (const DataOptions& source : options.of_sources()) layouts.emplace_back(source);
  return layouts;
}

std::vector<ReadOptions> RecordLayout::reading(std::span<const RecordLayout> layouts, Task task,
                                               bool joins) {
  std::vector<ReadOptions> all;
  for (const RecordLayout& layout : layouts)
    all.push_back(
        {layout.columns(task), joins && !layout.has_template_, layout.skips_bad_records_});
  return all;
}

std::vector<std::string> RecordLayout::columns(Task task) const {
  std::vector<std::string> names = columns_of_text();
  if (!is_judged_task(task)) return names;
  names.insert(names.end(), {"label", "labels", "completion", "chosen", "rejected", "system",
                             "tools", "chat_template_kwargs"});
  for (const std::string& field : {label_field_, text_pair_field_}) {
    if (!field.empty()) names.insert(names.end(), {field, field.substr(0, field.find('.'))});
  }
  for (const auto& pair : source_.empty() ? std::span(kUsualTexts).first(kUsualTexts.size())
                                          : std::span(kUsualTexts).first(0)) {
    names.emplace_back(pair[0]);
    if (!pair[1].empty()) names.emplace_back(pair[1]);
  }
  return names;
}

std::vector<std::string> RecordLayout::columns_of_text() const {
  if (source_.empty() && target_.empty()) {
    return {"text",
            "prompt",
            "completion",
            "messages",
            "conversations",
            "system",
            "tools",
            "input_ids",
            "labels",
            "attention_mask",
            "completion_mask",
            "assistant_masks",
            "seq_lengths",
            "position_ids",
            "label",
            "chosen",
            "rejected",
            "documents",
            "chat_template_kwargs"};
  }
  std::vector<std::string> names = source_.columns();
  for (const std::string& name : target_.columns()) names.push_back(name);
  if (source_.empty()) names.insert(names.end(), {"text", "prompt"});
  if (!has_template_)
    names.insert(names.end(), {"system", "tools", "documents", "chat_template_kwargs"});
  return names;
}

RecordLayout::Form RecordLayout::form_of(const Record& record) const {
  if (!target_.empty()) return Form::kPair;
  if (has_template_ || !record.fields.is_defined()) return Form::kText;
  if (!text_field_.empty())
    return is_list_of_messages(side_of(record, text_field_)) ? Form::kChat : Form::kText;
  if (has(record, "input_ids")) return Form::kTokens;
  if (has_messages(record)) return Form::kChat;
  if (has(record, "text") || !record.fields.field("completion").is_defined()) return Form::kText;
  // A text may well hold a chat's JSON, as the answer to a question about one.
  const auto is_chat = [&](const char* name) {
    return is_list_of_messages(record.fields.field(name));
  };
  const auto is_cell = [&](const char* name) {
    return trim(record.fields.field(name).as_string()).starts_with("[{") &&
           is_list_of_messages(side_of(record, name));
  };
  return is_chat("prompt") || is_chat("completion") || (is_cell("prompt") && is_cell("completion"))
             ? Form::kChat
             : Form::kPair;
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
        "the record has a chosen and a rejected answer, so give --task dpo, or for a reward model "
        "--task classify; to learn the chosen ones alone, give --target-template '{{chosen}}' or "
        "--text-field chosen");
  }
  if (has_answer(record) && as_yes_or_no(record.fields.field("label"))) {
    throw WrongKind(
        "the record's label says whether its answer is good, as for KTO, so give --task kto. Or "
        "keep only the good answers and drop the column; if it means something else, name the "
        "fields with --text-field or the templates");
  }
  return true;
}

void RecordLayout::fill_source(const Record& record, FilledText& out) const {
  if (!record.fields.is_defined() && !has_template_) {
    out.fields.push_back({out.text.size(), out.text.size() + record.text.size()});
    out.text += record.text;
  } else if (!source_.empty()) {
    source_.fill(as_fields(record), out);
  } else {
    // A null is an empty prompt.
    const bool may_be_prompt = target_.empty() || record.fields.field("prompt").is_defined();
    const bool is_prompt = form_of(record) == Form::kPair &&
                           (has(record, "prompt") || (may_be_prompt && !has(record, "text")));
    (is_prompt ? prompt_ : text_).fill(as_fields(record), out);
  }
}

void RecordLayout::fill_target(const Record& record, FilledText& out) const {
  (target_.empty() ? completion_ : target_).fill(as_fields(record), out);
}

Chat RecordLayout::chat(const Record& record) const {
  const Datum fields = fields_of(record);
  const auto side = [&](std::string_view name) { return messages_or_text(fields.field(name)); };
  if (!text_field_.empty()) return read_chat(fields, side(text_field_));
  if (!has_messages(record)) return read_chat(fields, side("prompt"), side("completion"));
  return read_chat(fields,
                   list_field(fields, has(record, "messages") ? "messages" : "conversations"));
}

Datum RecordLayout::fields_of(const Record& record) {
  return record.is_padded_with_nulls ? without_nulls(record.fields) : as_fields(record);
}

Datum RecordLayout::prompt(const Record& record) const {
  if (text_field_.empty() && !source_.empty()) return Datum::string(filled(source_, record));
  const Datum prompt =
      messages_or_text(fields_of(record).field(text_field_.empty() ? "prompt" : text_field_));
  return text_field_.empty() || prompt.is_list() ? prompt : Datum::string(filled(source_, record));
}

Datum RecordLayout::completion(const Record& record) const {
  Datum answer = messages_or_text(fields_of(record).field("completion"));
  if (target_.empty() && answer.is_list()) return answer;
  return Datum::string(filled(target_.empty() ? completion_ : target_, record));
}

Datum RecordLayout::label(const Record& record) const {
  const std::string usual = has(record, "labels") && !has(record, "label") ? "labels" : "label";
  const std::string& name = label_field_.empty() ? usual : label_field_;
  if (has(record, name)) return record.fields.field(name);
  if (name.find('.') != std::string::npos)
    return Datum::string(filled(FieldTemplate::of_field(name, "--label-field"), record));
  throw BadRecord("the record has no \"{}\" (its fields: {}); name its label with --label-field",
                  name, list_keys(as_fields(record)));
}

std::vector<std::string> RecordLayout::texts(const Record& record) const {
  const auto field = [&](std::string_view name, const char* option) {
    return filled(FieldTemplate::of_field(std::string(name), option), record);
  };
  if (!text_pair_field_.empty())
    return {filled(source_.empty() ? text_ : source_, record),
            field(text_pair_field_, "--text-pair-field")};
  if (!source_.empty()) return {filled(source_, record)};
  for (const auto& [first, second] : kUsualTexts) {
    if (!has(record, first)) continue;
    if (second.empty()) return {field(first, "--text-field")};
    if (has(record, second))
      return {field(first, "--text-field"), field(second, "--text-pair-field")};
  }
  return {filled(text_, record)};
}

}  // namespace riata
