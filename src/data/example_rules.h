// The task and the lengths, from the options, the model's config and the first record.
#pragma once

#include "data/corpus.h"
#include "data/dataset.h"

namespace riata {

struct ExampleRules {
  Task task = Task::kCausal;
  size_t max_length = 0;
  size_t max_target_length = 0;
  bool concatenate = false;
  bool is_guessed = false;         // the task, from the first record; the others must bear it out
  bool learns_plain_text = false;  // whole, beside the answers of a mixture's other sources
};

// Throws InputError for options that don't go together, or don't suit the model.
ExampleRules choose_rules(const DataOptions& options, const std::vector<InputFile>& files);

}  // namespace riata
