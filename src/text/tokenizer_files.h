// The files that decide a tokenizer's ids and its chat templates.
#pragma once

#include <map>
#include <string>

#include "options/tokenizer_choice.h"

namespace riata {

class Tokenizer;

// They are changed in memory, to just what the export will hold. Changing that again does nothing.
class TokenizerFiles {
 public:
  using Contents = std::map<std::string, std::string>;  // by name

  // Throws InputError if there is no tokenizer.json, or for a change that can't be made.
  explicit TokenizerFiles(const TokenizerChoice& choice);

  // Null if there is no such file.
  [[nodiscard]] const std::string* find(const std::string& name) const;
  // For messages.
  [[nodiscard]] std::string path_of(const std::string& name) const { return folder_ / name; }
  [[nodiscard]] const fs::path& folder() const { return folder_; }

  struct Template {
    std::string source;
    std::string place;
  };
  // By name, such as "default" and "tool_use".
  [[nodiscard]] const std::map<std::string, Template>& chat_templates() const { return templates_; }

  // A hash, in hex. It covers the default chat template.
  [[nodiscard]] std::string fingerprint() const;
  // That of the files which it leaves out; nothing if there are none.
  [[nodiscard]] std::optional<std::string> fingerprint_of_other_templates() const;

  // Takes the place of these files among those of a model's folder.
  void replace_in(Contents& others) const;

 private:
  void read_templates();
  void use_templates(std::map<std::string, Template> templates);
  [[nodiscard]] bool is_in_a_template(const std::string& text) const;
  void change_tokens(const TokenizerChoice& choice, const Tokenizer* lender);
  void store_added_tokens(const Tokenizer& tokenizer);

  fs::path folder_;
  Contents contents_;
  std::map<std::string, Template> templates_;
};

}  // namespace riata
