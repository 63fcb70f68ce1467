// Shows what went into a dataset.
#pragma once

#include <string>

#include "data/dataset_writer.h"
#include "data/examples.h"

namespace riata {

// "cut 12, dropped 3 with no answer left", or nothing if every record went in as it was.
std::string describe_losses(const Tally& tally, int64_t skipped);

// `option` names the files.
void warn_of_losses(const Tally& tally, std::string_view option, const ExampleRules& rules);

void log_split(Split split, const SplitSummary& summary, Task task);

void log_classes_and_sources(const DatasetInfo& info);

// Decoded, with its targets between double brackets.
void log_first_example(const Dataset& dataset, const Tokenizer& tokenizer);

}  // namespace riata
