// Which parts of a record are read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/chats.h"
#include "data/dataset.h"
#include "data/records.h"
#include "text/templates/field_template.h"

namespace riata {

// Applies --text-field and the templates, or else the usual names of fields.
class RecordLayout {
 public:
  enum class Form : uint8_t {
    kText,    // a source alone
    kPair,    // a source and a target
    kChat,    // a list of messages
    kTokens,  // input_ids, and perhaps labels
  };

  explicit RecordLayout(const DataOptions& options);
  // One for each source.
  static std::vector<RecordLayout> of_sources(const DataOptions& options);

  [[nodiscard]] Form form_of(const Record& record) const;
  [[nodiscard]] bool has_template() const { return has_template_; }
  // With `joins`, plain text needn't come a line at a time.
  static std::vector<ReadOptions> reading(std::span<const RecordLayout> layouts, Task task,
                                          bool joins);
  // Whether it has a prompt and an answer, in any form.
  [[nodiscard]] bool has_answer(const Record& record) const;
  // Whether it has a label, or a chosen and a rejected answer. For a task that reads neither, so
  // it throws WrongKind where passing them over would teach the wrong thing.
  [[nodiscard]] bool is_judged(const Record& record) const;

  // Each appends to `out`, and throws BadRecord for a missing field.
  void fill_source(const Record& record, FilledText& out) const;
  void fill_target(const Record& record, FilledText& out) const;
  [[nodiscard]] Chat chat(const Record& record) const;

  // For the tasks with a judgement. All throw BadRecord for what is missing, but a prompt may be.
  [[nodiscard]] static Datum fields_of(const Record& record);
  [[nodiscard]] Datum prompt(const Record& record) const;
  [[nodiscard]] Datum completion(const Record& record) const;
  [[nodiscard]] Datum label(const Record& record) const;
  // The one or two to classify.
  [[nodiscard]] std::vector<std::string> texts(const Record& record) const;

 private:
  // The fields that may be read.
  [[nodiscard]] std::vector<std::string> columns(Task task) const;
  [[nodiscard]] std::vector<std::string> columns_of_text() const;

  bool skips_bad_records_;
  std::string label_field_, text_pair_field_;
  std::string text_field_;
  bool has_template_;
  FieldTemplate source_;
  FieldTemplate target_;
  FieldTemplate text_ = FieldTemplate::of_field("text", "--text-field or the templates");
  FieldTemplate prompt_ = FieldTemplate::of_field("prompt", "--source-template");
  FieldTemplate completion_ = FieldTemplate::of_field("completion", "--target-template");
};

// A field that should hold a list. In CSV that is a cell with JSON in it.
Datum list_field(const Datum& record, std::string_view name);

}  // namespace riata
