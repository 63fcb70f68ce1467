// ROUGE (Lin, 2004), equal to the rouge-score package with stemming.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace riata {

// F-measures, from 0 to 1.
struct Rouge {
  double rouge1 = 0;
  double rouge2 = 0;
  double rouge_l = 0;     // the longest common subsequence of the whole texts
  double rouge_lsum = 0;  // the same, sentence by sentence
};

Rouge score_rouge(std::string_view prediction, std::string_view reference);

// The stemmed words of each sentence that has any. A word is a run of ASCII letters and digits. A
// sentence ends at a line break, and at a space or tab that follows ".", "!" or "?".
std::vector<std::vector<std::string>> rouge_sentences(std::string_view text);

}  // namespace riata
