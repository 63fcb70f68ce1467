// What a tokenizer's folder holds beside tokenizer.json.
#include <algorithm>
#include <deque>
#include <map>

#include "base/files.h"
#include "text/tokenization/added_tokens.h"
#include "text/tokenization/spec.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

using tokenization::Spec;
using tokenization::SpecFile;

// The folder's statements on which token plays which role.
class Roles {
 public:
  Roles(const TokenizerFiles& files, Tokenizer& tokenizer) : tokenizer_(&tokenizer) {
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
      if (const std::string* json = files.find(name))
        files_.emplace_back(*json, files.path_of(name));
    }
    for (const SpecFile& file : files_) add_tokens(file.root());
    const std::string config = files.path_of("config.json");
    if (fs::is_regular_file(config)) files_.emplace_back(read_file(config), config);
  }

  [[nodiscard]] std::optional<int32_t> id_of(
      const std::string& role, std::initializer_list<std::string_view> usual_names) const {
    const std::string name_key = role + "_token";
    const std::string id_key = role + "_token_id";
    bool declined = false;  // Qwen2 has no BOS, and says so, although its config.json names one
    for (const SpecFile& file : files_) {
      const Spec name = file.root()[name_key];
      if (const auto id = id_of_name(name)) return id;
      declined = declined || (name.is_null() && file.root().has(name_key));
    }
    if (declined) return std::nullopt;
    for (const SpecFile& file : files_) {
      if (const auto id = first_id(file.root()[id_key])) return id;
    }
    for (const std::string_view name : usual_names) {
      const auto id = tokenizer_->find(name);
      if (id && std::ranges::binary_search(tokenizer_->all_special_ids(), *id)) return id;
    }
    return std::nullopt;
  }

 private:
  // transformers adds those that tokenizer.json lacks.
  void add_tokens(const Spec& config) const {
    if (const Spec listed = config["added_tokens_decoder"]; !listed.is_null()) {
      std::map<std::pair<size_t, std::string_view>, Spec> by_id;
      for (const Spec& entry : listed.items(Spec::Kind::kObject))
        by_id.emplace(std::pair(entry.key().size(), entry.key()), entry);
      for (const auto& [id, entry] : by_id) tokenizer_->add(tokenization::read_added_token(entry));
    }
    std::vector<Spec> special;
    for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                            "cls_token", "mask_token"})
      special.push_back(config[key]);
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const Spec::Kind kind : {Spec::Kind::kArray, Spec::Kind::kObject}) {
        if (config[key].is(kind))
          std::ranges::copy(config[key].items(kind), std::back_inserter(special));
      }
    }
    for (const Spec& entry : special) {
      if (entry.is_null()) continue;
      Tokenizer::Added token = entry.is(Spec::Kind::kObject)
                                   ? tokenization::read_added_token(entry)
                                   : Tokenizer::Added{std::string(entry.text())};
      token.special = true;
      tokenizer_->add(std::move(token));
    }
  }

  [[nodiscard]] std::optional<int32_t> id_of_name(const Spec& name) const {
    if (name.is_null()) return std::nullopt;
    return tokenizer_->find(name.is(Spec::Kind::kObject) ? name["content"].text() : name.text());
  }

  // Llama 3 lists several ids for EOS, and some configs write -1 for none.
  [[nodiscard]] std::optional<int32_t> first_id(const Spec& ids) const {
    for (const Spec& id : ids.is(Spec::Kind::kArray) ? ids.items() : std::vector{ids}) {
      if (!id.is_null() && id.number() >= 0 && id.number() < tokenizer_->vocab_size()) {
        return id.id();
      }
    }
    return std::nullopt;
  }

  Tokenizer* tokenizer_;
  std::deque<SpecFile> files_;
};

}  // namespace

Tokenizer::Tokenizer(const TokenizerFiles& files)
    : Tokenizer(*files.find("tokenizer.json"), files.path_of("tokenizer.json")) {
  const Roles roles(files, *this);
  special_ids_ = {.bos = roles.id_of("bos", {"<s>", "<|begin_of_text|>", "<|endoftext|>"}),
                  .eos = roles.id_of("eos", {"</s>", "<|end_of_text|>", "<|endoftext|>"}),
                  .pad = roles.id_of("pad", {"<pad>", "[PAD]"}),
                  .mask = roles.id_of("mask", {"<mask>", "[MASK]"}),
                  .unk = roles.id_of("unk", {"<unk>", "[UNK]"}),
                  .sep = roles.id_of("sep", {"[SEP]", "</s>"})};
}

}  // namespace riata
