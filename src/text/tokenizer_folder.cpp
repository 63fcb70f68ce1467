// What a tokenizer's folder holds beside tokenizer.json.
#include <algorithm>
#include <array>
#include <deque>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "text/tokenization/spec.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

using tokenization::Spec;
using tokenization::SpecFile;

// Stored datasets record a hash of these, in this order.
constexpr std::array kDecidingFiles = {"tokenizer.json", "tokenizer_config.json",
                                       "special_tokens_map.json", "chat_template.jinja"};

fs::path main_file(const fs::path& folder) {
  fs::path path = folder / "tokenizer.json";
  if (!fs::is_regular_file(path)) {
    throw InputError(
        "{} has no tokenizer.json; name a folder that has one with --tokenizer, or make one with "
        "transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        folder.string());
  }
  return path;
}

// The folder's statements on which token plays which role.
class Roles {
 public:
  Roles(const fs::path& folder, const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {
    for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "config.json"}) {
      const fs::path path = folder / name;
      if (fs::is_regular_file(path)) files_.emplace_back(read_file(path), path.string());
    }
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

  const Tokenizer* tokenizer_;
  std::deque<SpecFile> files_;
};

}  // namespace

Tokenizer::Tokenizer(const fs::path& folder)
    : Tokenizer(read_file(main_file(folder)), main_file(folder).string()) {
  const Roles roles(folder, *this);
  special_ids_ = {.bos = roles.id_of("bos", {"<s>", "<|begin_of_text|>", "<|endoftext|>"}),
                  .eos = roles.id_of("eos", {"</s>", "<|end_of_text|>", "<|endoftext|>"}),
                  .pad = roles.id_of("pad", {"<pad>", "[PAD]"}),
                  .mask = roles.id_of("mask", {"<mask>", "[MASK]"}),
                  .unk = roles.id_of("unk", {"<unk>", "[UNK]"}),
                  .sep = roles.id_of("sep", {"[SEP]", "</s>"})};
}

std::string tokenizer_fingerprint(const fs::path& folder) {
  main_file(folder);
  Hasher hasher;
  for (const char* name : kDecidingFiles) {
    hasher.add_text(fs::is_regular_file(folder / name) ? read_file(folder / name) : "");
  }
  return to_hex(hasher.value());
}

}  // namespace riata
