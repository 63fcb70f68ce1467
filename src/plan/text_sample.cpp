#include "plan/text_sample.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "data/example_rules.h"
#include "data/splits.h"

namespace riata {
namespace {

using Lengths = TextSample::Lengths;

// Enough that the blocks in which files are read hardly matter, and still a moment's work.
constexpr uint64_t kMostBytesRead = 16 << 20;
constexpr int64_t kMostRecordsRead = 500'000;
constexpr size_t kExamplesKept = 512;

int64_t tokens_in(size_t bytes) {
  return std::llround(std::ceil(static_cast<double>(bytes) / kBytesAToken));
}

// With one token more, for the one that closes it.
Lengths measure(const Record& record, const RecordLayout& layout, Task task) {
  const auto size = [](const Datum& value) {
    return value.is_defined() ? tokens_in(to_text(value).size()) : 0;
  };
  if (has_pairs(task)) {
    return {2 * size(layout.prompt(record)),
            size(record.fields.field("chosen")) + size(record.fields.field("rejected")) + 2};
  }
  if (task == Task::kClassify && layout.form_of(record) != RecordLayout::Form::kChat) {
    Lengths lengths{0, 2};
    for (const std::string& text : layout.texts(record)) lengths.target += tokens_in(text.size());
    return lengths;
  }
  using Form = RecordLayout::Form;
  const Form form = layout.form_of(record);
  if (form == Form::kTokens) return {0, std::ssize(list_field(record.fields, "input_ids").items())};
  if (form == Form::kChat) {
    Lengths lengths;
    const Datum messages = layout.chat(record).messages;
    for (const Datum& message : messages.items()) {
      lengths = {lengths.prompt + lengths.target, tokens_in(to_json(message).size())};
    }
    return lengths;
  }
  FilledText source;
  FilledText target;
  layout.fill_source(record, source);
  if (form == Form::kText) return {0, tokens_in(source.text.size()) + 1};
  layout.fill_target(record, target);
  return {tokens_in(source.text.size()), tokens_in(target.text.size()) + 1};
}

struct Reading {
  std::vector<Lengths> examples;
  double total = 0;  // in all the files, if the rest is like what was read
};

Reading read_start(const std::vector<InputFile>& files, const std::vector<RecordLayout>& layouts,
                   const ExampleRules& rules) {
  const auto longest = static_cast<int64_t>(rules.max_length) * (has_pairs(rules.task) ? 2 : 1);
  RecordReader reader(files, {}, RecordLayout::reading(layouts, rules.task, rules.concatenate));
  Reading reading;
  int64_t tokens = 0;
  const auto add = [&](const Record& record) {
    Lengths lengths = measure(record, layouts[record.source], rules.task);
    const int64_t whole = lengths.prompt + lengths.target;
    tokens += whole;
    if (is_judged_task(rules.task)) {
      lengths.target = std::min(lengths.target, longest);
      lengths.prompt = std::min(lengths.prompt, longest - lengths.target);
      reading.total += 1;
    } else if (has_targets(rules.task)) {
      lengths.target = std::clamp<int64_t>(lengths.target, 1, rules.max_target_length);
      const bool shares_limit = rules.task == Task::kSft;
      if (shares_limit) lengths.target = std::min(lengths.target, longest - 1);
      lengths.prompt =
          std::clamp<int64_t>(lengths.prompt, 1, longest - (shares_limit ? lengths.target : 0));
      reading.total += 1;
    } else if (rules.concatenate) {
      lengths = {0, longest};
      reading.total += static_cast<double>(whole) / static_cast<double>(longest);
    } else {
      lengths = {0, std::clamp<int64_t>(whole, 1, longest)};
      reading.total += static_cast<double>(divide_up(whole, longest));
    }
    reading.examples.push_back(lengths);
  };
  while (reader.read_next(add)) {
    if (tokens < tokens_in(kMostBytesRead) && std::ssize(reading.examples) < kMostRecordsRead) {
      continue;
    }
    const auto bytes = static_cast<double>(total_bytes(files));
    // A table's reader counts a batch of rows only once it has passed it.
    reading.total *=
        bytes / static_cast<double>(std::max<uint64_t>(reader.bytes_read(), tokens + 1));
    break;
  }
  return reading;
}

}  // namespace

TextSample sample_text(const PlanOptions& options, bool has_encoder) {
  const std::vector<RecordLayout> layouts = RecordLayout::of_sources(options.data);
  const Inputs inputs = find_inputs(options.data);
  const std::vector<InputFile>& files = inputs.train;
  const ExampleRules rules = choose_rules(options.data, files);
  const auto longest = static_cast<int64_t>(rules.max_length);
  const auto longest_target = static_cast<int64_t>(rules.max_target_length);
  TextSample sample{.task = rules.task,
                    .limit = {0, has_pairs(rules.task) ? 2 * longest : longest}};
  // With no records to tell, options for generating answers say that there are some.
  if (files.empty() && !options.data.task && rules.task == Task::kCausal &&
      (options.infer.num_beams || options.infer.max_new_tokens)) {
    sample.task = Task::kSft;
  }
  if (has_encoder) {
    sample.limit = {longest, longest_target};
  } else if (has_targets(sample.task)) {
    const int64_t target = std::min(longest_target, longest - 1);
    sample.limit = {longest - target, target};
  }
  if (files.empty()) return sample;

  const Reading train = read_start(files, layouts, rules);
  const size_t kept = std::min(train.examples.size(), kExamplesKept);
  for (size_t i = 0; i < kept; ++i) {
    sample.examples.push_back(train.examples[i * train.examples.size() / kept]);
  }
  const double fraction = options.data.eval_fraction;
  sample.train_examples = std::llround(std::ceil(train.total * (1 - fraction)));
  const std::vector<InputFile>& held_out = inputs.eval;
  sample.held_out_examples = std::llround(std::ceil(
      held_out.empty() ? train.total * fraction : read_start(held_out, layouts, rules).total));
  return sample;
}

}  // namespace riata
