// The scores in a run folder. The latest are in eval.json; those of another test set, or of the
// untuned model, are in eval-NAME.json. Each has its predictions beside it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "options/options.h"

namespace riata {

inline constexpr const char* kScoredBatchesName = "eval.partial";
inline constexpr const char* kUntunedName = "before";
// The key in the settings that tells models apart.
inline constexpr const char* kModelSetting = "the model";

// What some scores are of.
struct Scored {
  Settings settings;  // all that they depend on
  std::string model;
  std::string weights;  // for people: "step 300 of runs/a"
  bool is_result_of_run = false;
  std::string test_set;  // a hash of its contents; empty in the first release
  std::string test_set_name;
  std::vector<std::string> losses;

  [[nodiscard]] std::string setting(const std::string& name) const {
    return settings.contains(name) ? settings.at(name) : "";
  }
  [[nodiscard]] bool has_test_set_of(const Scored& other) const;
};

struct ScoreFiles {
  fs::path run_dir;
  std::string name;  // empty for the latest

  [[nodiscard]] fs::path scores() const;
  [[nodiscard]] fs::path predictions() const;

  // Nothing unless riata-eval, of this release or an earlier one, wrote them.
  [[nodiscard]] std::optional<Scored> read() const;
  [[nodiscard]] bool are_whole() const;
  // Adds the record to `figures`.
  void write(const Scored& scored, Json figures, const std::optional<std::string>& lines) const;
  void move_to(const ScoreFiles& other) const;
  void remove() const;
};

// Of eval.json, those for people to read, in order.
std::vector<std::pair<std::string, double>> listed_figures(const Json& scores);
int decimals_of(std::string_view figure);

// The latest first, if there are any.
std::vector<ScoreFiles> list_score_files(const fs::path& run_dir);

}  // namespace riata
