// What a classifier tells apart, and how a record's label stands for it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/world.h"
#include "text/templates/datum.h"

namespace riata {

enum class Problem : uint8_t { kSingle, kMultiple, kRegression };
// As transformers' problem_type has it.
std::string_view problem_name(Problem problem);
std::optional<Problem> find_problem(std::string_view name);

struct Classes {
  Problem problem = Problem::kSingle;
  std::vector<std::string> names;  // of the outputs
  bool is_multi_hot = false;       // a label lists 0 or 1 for each class, instead of some names

  // The output that each of these is among a model's: by name, or else by number. Nothing if one
  // of them has none.
  [[nodiscard]] std::optional<std::vector<size_t>> places_in(const Classes& model) const;
  // For a label as `stored_label` gives it: its number, or 0 or 1 for each of the names.
  [[nodiscard]] std::vector<double> targets_of(const std::string& label) const;
};

// One spelling, as JSON, for all those of a label: 1, 1.0 and "1". Throws BadRecord.
std::string stored_label(const Datum& field, std::string_view name);
// Nothing unless it is true, false, 1 or 0 in some spelling.
std::optional<bool> as_yes_or_no(const Datum& field);

// Finds the classes from the labels that the ranks meet.
class ClassFinder {
 public:
  void add(const std::string& label, bool is_held_out);
  // Collective. Throws InputError for labels that don't suit the problem.
  [[nodiscard]] Classes finish(std::optional<Problem> asked, const World& world) const;

 private:
  std::set<std::string> names_, trained_;
  std::set<int64_t> list_sizes_;
  bool has_single_ = false, has_fraction_ = false, has_word_ = false;
};

}  // namespace riata
