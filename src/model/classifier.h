// A model with a head for sequences, as config.json describes it.
#pragma once

#include <optional>

#include "base/json.h"
#include "data/classes.h"

namespace riata {

struct Classifier {
  Classes classes;
  int64_t padding = -1;  // a decoder is read at its last token that isn't this

  // Nothing unless the config names such a class. Throws InputError.
  static std::optional<Classifier> of(const Json& config, const std::string& file);
  // Makes a config describe it.
  void describe_in(Json& config) const;
};

// transformers' class for that model type. Throws InputError if Riata has none.
std::string classifier_class(const std::string& model_type);

}  // namespace riata
