#pragma once

#include <string>

namespace riata {

// Porter's stemmer (1980) with NLTK's amendments, which rouge-score uses. `word` is lower-case
// ASCII.
std::string porter_stem(std::string word);

}  // namespace riata
