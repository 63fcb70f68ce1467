// The arguments of Hugging Face's Trainer that are not options here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace riata {

struct TrainerArgument {
  std::vector<std::string_view> names;
  // Riata's way to say it; empty if no value changes the result.
  std::string_view instead;
  // The values that ask for what Riata does anyway.
  std::vector<std::string_view> harmless{"false", "none"};
};

const std::vector<TrainerArgument>& trainer_arguments();

// Markdown, for docs/migrating.md: what becomes of each of these names, and of all those above.
std::string trainer_reference(const std::vector<std::string>& names);

// Null if `name`, in lower case and with underscores, is none of them.
const TrainerArgument* find_trainer_argument(std::string_view name);

// Throws an InputError if these values would change the result.
void require_harmless(const TrainerArgument& argument, const std::vector<std::string>& words,
                      const std::string& origin);

}  // namespace riata
