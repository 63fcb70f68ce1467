#include "text/rouge.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "text/porter.h"
#include "text/tokenization/unicode.h"
#include "text/utf8.h"

namespace riata {
namespace {

// Equal words have equal numbers.
using Words = std::vector<size_t>;

struct Text {
  Words words;
  std::vector<Words> sentences;
};

Text number_words(std::string_view text, std::unordered_map<std::string, size_t>& numbers) {
  Text numbered;
  for (const std::vector<std::string>& sentence : rouge_sentences(text)) {
    numbered.sentences.emplace_back();
    for (const std::string& word : sentence) {
      const size_t number = numbers.try_emplace(word, numbers.size()).first->second;
      numbered.words.push_back(number);
      numbered.sentences.back().push_back(number);
    }
  }
  return numbered;
}

// The harmonic mean of hits / predicted and hits / wanted.
double f_measure(size_t hits, size_t predicted, size_t wanted) {
  return hits == 0 ? 0 : 2 * static_cast<double>(hits) / static_cast<double>(predicted + wanted);
}

double score_ngrams(const Words& prediction, const Words& reference, size_t n) {
  if (prediction.size() < n || reference.size() < n) return 0;
  // With n at most 2, the first and last words are the whole n-gram.
  std::map<std::pair<size_t, size_t>, int> unmatched;
  for (size_t i = n; i <= reference.size(); ++i) ++unmatched[{reference[i - n], reference[i - 1]}];
  size_t hits = 0;
  for (size_t i = n; i <= prediction.size(); ++i) {
    if (unmatched[{prediction[i - n], prediction[i - 1]}]-- > 0) ++hits;
  }
  return f_measure(hits, prediction.size() - n + 1, reference.size() - n + 1);
}

// The places in `reference` of a longest common subsequence. Lsum depends on which one it is, so
// ties go as in rouge-score: from the end, passing over the reference's word first.
std::vector<size_t> common_subsequence(const Words& prediction, const Words& reference) {
  const size_t width = prediction.size();
  std::vector<bool> skips_prediction(reference.size() * width);
  std::vector<size_t> lengths(width + 1);
  for (size_t i = 0; i < reference.size(); ++i) {
    size_t diagonal = 0;
    for (size_t j = 0; j < width; ++j) {
      const size_t above = lengths[j + 1];
      skips_prediction[i * width + j] = lengths[j] > above;
      lengths[j + 1] = reference[i] == prediction[j] ? diagonal + 1 : std::max(lengths[j], above);
      diagonal = above;
    }
  }
  std::vector<size_t> places;
  for (size_t i = reference.size(), j = width; i > 0 && j > 0;) {
    if (reference[i - 1] == prediction[j - 1]) {
      places.push_back(--i);
      --j;
    } else {
      --(skips_prediction[(i - 1) * width + j - 1] ? j : i);
    }
  }
  return places;
}

// A reference's word is a hit if any predicted sentence covers it, while the prediction has one
// such word left.
size_t sentence_hits(const Text& prediction, const Text& reference, size_t different_words) {
  std::vector<int> unmatched(different_words);
  for (const size_t word : prediction.words) ++unmatched[word];
  size_t hits = 0;
  for (const Words& wanted : reference.sentences) {
    std::vector<bool> covered(wanted.size());
    for (const Words& sentence : prediction.sentences) {
      for (const size_t place : common_subsequence(sentence, wanted)) covered[place] = true;
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (covered[i] && unmatched[wanted[i]]-- > 0) ++hits;
    }
  }
  return hits;
}

}  // namespace

std::vector<std::vector<std::string>> rouge_sentences(std::string_view text) {
  const std::string valid = replace_invalid_utf8(text);
  std::string lower;
  for (size_t at = 0; at < valid.size();) {
    tokenization::append_lowercase(next_code_point(valid, at), lower);
  }
  lower += '\n';

  std::vector<std::vector<std::string>> sentences;
  std::vector<std::string> sentence;
  std::string word;
  bool after_stop = false;
  for (const char c : lower) {
    if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
      word += c;
    } else if (!word.empty()) {
      sentence.push_back(word.size() > 3 ? porter_stem(word) : word);
      word.clear();
    }
    if (!sentence.empty() && (c == '\n' || (after_stop && (c == ' ' || c == '\t')))) {
      sentences.push_back(std::exchange(sentence, {}));
    }
    after_stop = c == '.' || c == '!' || c == '?';
  }
  return sentences;
}

Rouge score_rouge(std::string_view prediction, std::string_view reference) {
  std::unordered_map<std::string, size_t> numbers;
  const Text predicted = number_words(prediction, numbers);
  const Text wanted = number_words(reference, numbers);
  const auto score = [&](size_t hits) {
    return f_measure(hits, predicted.words.size(), wanted.words.size());
  };
  return {.rouge1 = score_ngrams(predicted.words, wanted.words, 1),
          .rouge2 = score_ngrams(predicted.words, wanted.words, 2),
          .rouge_l = score(common_subsequence(predicted.words, wanted.words).size()),
          .rouge_lsum = score(sentence_hits(predicted, wanted, numbers.size()))};
}

}  // namespace riata
