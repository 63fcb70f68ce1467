// tokenizer_probe REQUESTS: shows the tests what Tokenizer does with texts that no data file could
// carry unchanged. REQUESTS is a JSON list of {"folder", "texts", "ids"}; the answers are printed.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

Json answer(const Json& request) {
  const Tokenizer tokenizer(fs::path(request.at("folder").get<std::string>()));
  Json result = {{"ids", Json::array()},
                 {"with_special", Json::array()},
                 {"without_special", Json::array()},
                 {"vocab_size", tokenizer.vocab_size()}};
  for (const Json& text : request.at("texts")) {
    std::vector<int32_t> ids;
    tokenizer.encode(text.get<std::string>(), SpecialTokens::kWith, ids);
    result["ids"].push_back(ids);
  }
  for (const std::vector<int32_t> ids : request.at("ids")) {
    result["with_special"].push_back(tokenizer.decode(ids, SpecialTokens::kWith));
    result["without_special"].push_back(tokenizer.decode(ids, SpecialTokens::kWithout));
  }
  const SpecialIds& ids = tokenizer.special_ids();
  for (const auto& [role, id] :
       {std::pair{"bos", ids.bos}, {"eos", ids.eos}, {"pad", ids.pad}, {"mask", ids.mask}}) {
    result["roles"][role] = id ? Json(*id) : Json();
  }
  return result;
}

}  // namespace
}  // namespace riata

int main(int argc, char** argv) {
  if (argc != 2) return riata::kExitBadInput;
  try {
    for (const riata::Json& request : riata::read_json(argv[1])) {
      std::cout << riata::answer(request) << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return riata::exit_code(error);
  }
}
