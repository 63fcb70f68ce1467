#include "text/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "text/templates/datum.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace riata {
namespace {

constexpr const char* kMain = "tokenizer.json";
constexpr const char* kConfig = "tokenizer_config.json";
constexpr const char* kRoles = "special_tokens_map.json";
constexpr const char* kTemplate = "chat_template.jinja";
constexpr const char* kProcessorsTemplate = "chat_template.json";
constexpr const char* kNamedTemplates = "additional_chat_templates/";

// Stored datasets record a hash of these, in this order.
constexpr std::array kFingerprinted{kMain, kConfig, kRoles, kTemplate};

bool is_other_template(const std::string& name) {
  return name == kProcessorsTemplate || name.starts_with(kNamedTemplates);
}

// A file that this leaves as it was keeps its bytes.
template <typename Change>
void edit(TokenizerFiles::Contents& contents, const char* name, const Change& change) {
  const Json before = contents.contains(name) ? parse_json(contents[name], name) : Json::object();
  Json after = before;
  change(after);
  if (after != before) contents[name] = dump_json(after) + "\n";
}

Json describe(const Tokenizer::Added& token) {
  return {{"content", token.content},       {"special", token.special},
          {"normalized", token.normalized}, {"single_word", token.single_word},
          {"lstrip", token.lstrip},         {"rstrip", token.rstrip}};
}

// Parsing all of tokenizer.json as a tree would take several times its size, on every rank.
void replace_list(std::string& json, const std::string& key, const Json& list) {
  for (size_t at = json.find(key); at != std::string::npos; at = json.find(key, at + 1)) {
    const size_t start = json.find_first_not_of(" \t\r\n:", at + key.size());
    if (json[start] != '[') continue;
    std::istringstream rest(json.substr(start));
    Json old;
    rest >> old;
    json.replace(start, rest.tellg(), list.dump());
    return;
  }
  json.insert(json.rfind('}'), fmt::format(", {}: {}", key, list.dump()));
}

void check_token(const std::string& token) {
  if (trim(token).empty() || find_invalid_utf8(token) != std::string::npos) {
    throw InputError("a token to add is blank, or isn't UTF-8; check --add-tokens and --eos-token");
  }
  for (const char* seam : {">,<", ">, <", "> <", "],[", "], [", "] ["}) {
    if (token.find(seam) == std::string::npos) continue;
    throw InputError("'{}' looks like several tokens; give --add-tokens each as a word of its own",
                     token);
  }
}

}  // namespace

TokenizerFiles::TokenizerFiles(const TokenizerChoice& choice) : folder_(choice.folder) {
  std::vector<std::string> names(kFingerprinted.begin(), kFingerprinted.end());
  names.emplace_back(kProcessorsTemplate);
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder_ / kNamedTemplates, absent)) {
    if (path.extension() == ".jinja") names.push_back(kNamedTemplates + path.filename().string());
  }
  for (const std::string& name : names) {
    if (fs::is_regular_file(folder_ / name)) contents_[name] = read_file(folder_ / name);
  }
  if (!contents_.contains(kMain)) {
    throw InputError(
        "{} has no tokenizer.json; name a folder that has one with --tokenizer, or make one with "
        "transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        folder_.string());
  }
  read_templates();
  std::optional<Tokenizer> lender;
  if (choice.chat_template && fs::is_directory(*choice.chat_template)) {
    const TokenizerFiles files({*choice.chat_template});
    if (!files.templates_.contains("default")) {
      throw InputError(
          "{} has no chat template to lend; give --chat-template an instruction-tuned model, or a "
          "file",
          files.folder_.string());
    }
    use_templates(files.templates_);
    lender.emplace(files);
  } else if (choice.chat_template) {
    const std::string source = read_file(*choice.chat_template);
    if (choice.chat_template->extension() == ".json" ||
        source.find("messages") == std::string::npos || source.find("{%") == std::string::npos) {
      throw InputError(
          "{} is not a chat template; give --chat-template a Jinja file that goes through "
          "`messages`, or a model's folder",
          choice.chat_template->string());
    }
    // An editor may have put a byte order mark first.
    use_templates(
        {{"default",
          {source.substr(source.starts_with("\xEF\xBB\xBF") ? 3 : 0), *choice.chat_template}}});
  }
  if (choice.has_changes()) change_tokens(choice, lender ? &*lender : nullptr);
}

const std::string* TokenizerFiles::find(const std::string& name) const {
  const auto found = contents_.find(name);
  return found != contents_.end() ? &found->second : nullptr;
}

// Files of their own come first, as in transformers.
void TokenizerFiles::read_templates() {
  for (const auto& [name, source] : contents_) {
    if (!name.ends_with(".jinja")) continue;
    templates_[name == kTemplate ? "default" : fs::path(name).stem()] = {source, path_of(name)};
  }
  for (const char* name : {kConfig, kProcessorsTemplate}) {
    if (!templates_.empty() || !contents_.contains(name)) continue;
    const std::string place = "the chat template in " + path_of(name);
    try {
      const Datum given = from_json(
          contents_[name], [](auto key) { return key == "chat_template"; })["chat_template"];
      if (given.is_string()) templates_["default"] = {to_text(given), place};
      for (const Datum& entry : given.items()) {
        if (entry["template"].is_string())
          templates_[to_text(entry["name"])] = {to_text(entry["template"]), place};
      }
    } catch (const BadRecord& fault) {
      throw InputError("{}: {}; download it again", path_of(name), fault.what());
    }
  }
}

void TokenizerFiles::use_templates(std::map<std::string, Template> templates) {
  templates_ = std::move(templates);
  std::erase_if(contents_, [](const auto& file) { return is_other_template(file.first); });
  edit(contents_, kConfig, [](Json& config) { config.erase("chat_template"); });
  std::erase_if(templates_, [](const auto& each) {
    return each.first != "default" && each.first != "tool_use";
  });
  for (const auto& [name, each] : templates_) {
    contents_[name == "default" ? kTemplate : kNamedTemplates + name + ".jinja"] = each.source;
  }
}

bool TokenizerFiles::is_in_a_template(const std::string& text) const {
  return std::ranges::any_of(templates_, [&](const auto& each) {
    return each.second.source.find(text) != std::string::npos;
  });
}

void TokenizerFiles::change_tokens(const TokenizerChoice& choice, const Tokenizer* lender) {
  Tokenizer tokenizer(*this);
  const size_t before = tokenizer.added_tokens().size();
  if (lender != nullptr) {
    for (const Tokenizer::Added& token : lender->added_tokens()) {
      // Some tokenizers also list runs of spaces and HTML's tags, which are plain text elsewhere.
      const bool is_marker = token.content.starts_with('<') || token.content.starts_with('[');
      if ((token.special || is_marker) && is_in_a_template(token.content)) tokenizer.add(token);
    }
  }
  const std::string eos = choice.eos_token.value_or("");
  for (const std::string& token : choice.add_tokens) {
    check_token(token);
    tokenizer.add({.content = token, .special = token == eos});
  }
  if (choice.eos_token) {
    check_token(eos);
    if (!tokenizer.find(eos) && !is_in_a_template(eos)) {
      throw InputError(
          "--eos-token {} is neither in the vocabulary nor in the chat template; check its "
          "spelling, or add it with --add-tokens",
          eos);
    }
    tokenizer.add({.content = eos, .special = true});
    edit(contents_, kConfig, [&](Json& config) { config["eos_token"] = eos; });
    if (contents_.contains(kRoles))
      edit(contents_, kRoles, [&](Json& roles) { roles["eos_token"] = eos; });
  }
  if (tokenizer.added_tokens().size() > before) store_added_tokens(tokenizer);
}

void TokenizerFiles::store_added_tokens(const Tokenizer& tokenizer) {
  Json list;
  Json by_id;
  for (const Tokenizer::Added& token : tokenizer.added_tokens()) {
    by_id[std::to_string(token.id)] = describe(token);
    list.emplace_back(describe(token))["id"] = token.id;
  }
  replace_list(contents_[kMain], R"("added_tokens")", list);
  edit(contents_, kConfig, [&](Json& config) {
    if (config.contains("added_tokens_decoder")) config["added_tokens_decoder"] = by_id;
  });
}

std::string TokenizerFiles::fingerprint() const {
  Hasher hasher;
  for (const char* name : kFingerprinted) {
    hasher.add_text(find(name) != nullptr ? std::string_view(*find(name)) : "");
  }
  return to_hex(hasher.value());
}

std::optional<std::string> TokenizerFiles::fingerprint_of_other_templates() const {
  std::string all;
  for (const auto& [name, source] : contents_) {
    if (is_other_template(name)) all += name + source;
  }
  return all.empty() ? std::nullopt : std::optional(to_hex(hash_text(all)));
}

void TokenizerFiles::replace_in(Contents& others) const {
  std::erase_if(others, [](const auto& file) { return is_other_template(file.first); });
  for (const auto& [name, content] : contents_) others[name] = content;
}

}  // namespace riata
