// Shows what went into a dataset.
#pragma once

#include <string>

#include "data/dataset_writer.h"
#include "data/examples.h"

namespace riata {

// "cut 12, dropped 3 with no answer left", or nothing if every record went in as it was.
std::string describe_losses(const Tally& tally, int64_t skipped);

void log_split(Split split, const SplitSummary& summary, Task task);

// Decoded, with its targets between double brackets.
void log_first_example(const Dataset& dataset, const Tokenizer& tokenizer);

}  // namespace riata
