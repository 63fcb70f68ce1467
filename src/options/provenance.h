// The one test of whether an output is what the present command would make.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "options/options.h"

namespace riata {

// An output that is there, or that a run's record says was there.
struct Output {
  // Nothing if it has no record that this release can read.
  std::optional<Settings> made_from;
  bool is_whole = true;
  // What would be lost with it, as a clause: "runs/a holds another run". Empty if nothing would.
  std::string claim;
  std::string way_out;     // "Use another --run-dir"
  bool is_in_use = false;  // by another run, for which --overwrite can't speak
};

enum class Verdict : uint8_t { kUpToDate, kToBeMade, kSomeoneElses };

struct Comparison {
  Verdict verdict = Verdict::kToBeMade;
  std::string changes;
};

Comparison compare(const std::optional<Output>& output, const Settings& wanted);

// The same, acted on: someone else's output is an InputError, unless `overwrite` gives it up.
// The verdict is then kToBeMade. Changes nothing, and says nothing.
Comparison judge(const std::optional<Output>& output, const Settings& wanted, bool overwrite);

// "learning_rate was 5e-05 and is now 0.001; ...", or nothing if the two agree. A name that
// `before` lacks comes from a later release, and agrees if it has its default.
std::string describe_changes(const Settings& before, const Settings& now);

}  // namespace riata
