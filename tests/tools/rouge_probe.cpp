// rouge_probe FILE: scores each [prediction, reference] line, and shows the prediction's stems.

#include <fstream>
#include <iostream>
#include <string>

#include "text/rouge.h"
#include "text/templates/datum.h"

int main(int argc, char** argv) {
  std::ifstream pairs(argc == 2 ? argv[1] : "");
  if (!pairs) return 2;
  for (std::string line; std::getline(pairs, line);) {
    const riata::Datum pair = riata::from_json(line);
    const std::string_view prediction = pair.items()[0].as_string();
    const riata::Rouge score = riata::score_rouge(prediction, pair.items()[1].as_string());
    std::cout << fmt::format("{} {} {} {}", score.rouge1, score.rouge2, score.rouge_l,
                             score.rouge_lsum);
    for (const auto& sentence : riata::rouge_sentences(prediction)) {
      for (const std::string& stem : sentence) std::cout << ' ' << stem;
    }
    std::cout << '\n';
  }
}
