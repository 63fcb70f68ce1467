#include "text/porter.h"

#include <initializer_list>
#include <map>
#include <string_view>

namespace riata {
namespace {

// A 'v' for each vowel and a 'c' for each consonant. After a consonant, y is a vowel.
std::string shape_of(std::string_view word) {
  std::string shape;
  for (const char letter : word) {
    const bool is_vowel = std::string_view("aeiou").find(letter) != std::string_view::npos ||
                          (letter == 'y' && shape.ends_with('c'));
    shape += is_vowel ? 'v' : 'c';
  }
  return shape;
}

// Porter's m: how often a consonant follows a vowel.
int measure(std::string_view stem) {
  const std::string shape = shape_of(stem);
  int count = 0;
  for (size_t i = 1; i < shape.size(); ++i) count += shape[i - 1] == 'v' && shape[i] == 'c' ? 1 : 0;
  return count;
}

// Such as "hop", which keeps or regains its silent e.
bool is_one_short_syllable(std::string_view stem) {
  const std::string shape = shape_of(stem);
  return shape == "vc" || (measure(stem) == 1 && shape.ends_with("cvc") &&
                           std::string_view("wxy").find(stem.back()) == std::string_view::npos);
}

std::string_view without_last(std::string_view word, size_t letters) {
  return word.substr(0, word.size() - letters);
}

struct Rule {
  std::string_view suffix;
  std::string_view replacement;
};

// Only the first suffix that fits is tried, and it needs a stem of at least this measure.
void replace_suffix(std::string& word, int least_measure, std::initializer_list<Rule> rules) {
  for (const auto& [suffix, replacement] : rules) {
    if (!word.ends_with(suffix)) continue;
    if (measure(without_last(word, suffix.size())) >= least_measure) {
      word.replace(word.size() - suffix.size(), suffix.size(), replacement);
    }
    return;
  }
}

void strip_plural(std::string& word) {
  const std::string_view for_ies = word.size() == 4 ? "ie" : "i";
  replace_suffix(word, 0, {{"sses", "ss"}, {"ies", for_ies}, {"ss", "ss"}, {"s", ""}});
}

void strip_participle(std::string& word) {
  if (word.ends_with("ied")) {
    replace_suffix(word, 0, {{"ied", word.size() == 4 ? "ie" : "i"}});
    return;
  }
  if (word.ends_with("eed")) {
    replace_suffix(word, 1, {{"eed", "ee"}});
    return;
  }
  if (!word.ends_with("ed") && !word.ends_with("ing")) return;
  const std::string shape = shape_of(without_last(word, word.ends_with("ed") ? 2 : 3));
  if (shape.find('v') == std::string::npos) return;
  word.resize(shape.size());
  const char last = word.back();
  if (shape.ends_with('c') && word.ends_with(std::string(2, last))) {
    if (last != 'l' && last != 's' && last != 'z') word.pop_back();
  } else if (word.ends_with("at") || word.ends_with("bl") || word.ends_with("iz") ||
             is_one_short_syllable(word)) {
    word += 'e';
  }
}

void turn_final_y(std::string& word) {
  if (word.size() > 2 && word.ends_with('y') && shape_of(word).ends_with("cv")) word.back() = 'i';
}

void shorten_double_suffix(std::string& word) {
  replace_suffix(word, 1, {{"alli", "al"}});
  // The l of "logi" counts with the stem, so that "geology" goes the way of "archaeology".
  if (word.ends_with("logi")) replace_suffix(word, 1, {{"ogi", "og"}});
  replace_suffix(word, 1,
                 {{"ational", "ate"}, {"tional", "tion"}, {"enci", "ence"},   {"anci", "ance"},
                  {"izer", "ize"},    {"bli", "ble"},     {"entli", "ent"},   {"eli", "e"},
                  {"ousli", "ous"},   {"ization", "ize"}, {"ation", "ate"},   {"ator", "ate"},
                  {"alism", "al"},    {"iveness", "ive"}, {"fulness", "ful"}, {"ousness", "ous"},
                  {"aliti", "al"},    {"iviti", "ive"},   {"biliti", "ble"},  {"fulli", "ful"}});
}

void strip_derivation(std::string& word) {
  replace_suffix(word, 1,
                 {{"icate", "ic"},
                  {"ative"},
                  {"alize", "al"},
                  {"iciti", "ic"},
                  {"ical", "ic"},
                  {"ful"},
                  {"ness"}});
  if (word.ends_with("sion") || word.ends_with("tion")) {
    replace_suffix(word, 2, {{"ion"}});
    return;
  }
  replace_suffix(word, 2,
                 {{"al"},
                  {"ance"},
                  {"ence"},
                  {"er"},
                  {"ic"},
                  {"able"},
                  {"ible"},
                  {"ant"},
                  {"ement"},
                  {"ment"},
                  {"ent"},
                  {"ou"},
                  {"ism"},
                  {"ate"},
                  {"iti"},
                  {"ous"},
                  {"ive"},
                  {"ize"}});
}

void tidy_ending(std::string& word) {
  if (word.ends_with('e') && !is_one_short_syllable(without_last(word, 1))) {
    replace_suffix(word, 1, {{"e"}});
  }
  if (word.ends_with("ll")) replace_suffix(word, 2, {{"l"}});
}

}  // namespace

std::string porter_stem(std::string word) {
  static const std::map<std::string_view, std::string_view> irregular{
      {"cannings", "canning"}, {"canning", "canning"}, {"dying", "die"},
      {"exceed", "exceed"},    {"howe", "howe"},       {"innings", "inning"},
      {"inning", "inning"},    {"lying", "lie"},       {"news", "news"},
      {"outings", "outing"},   {"outing", "outing"},   {"proceed", "proceed"},
      {"skies", "sky"},        {"sky", "sky"},         {"succeed", "succeed"},
      {"tying", "tie"}};
  if (const auto found = irregular.find(word); found != irregular.end()) {
    return std::string(found->second);
  }
  if (word.size() <= 2) return word;
  strip_plural(word);
  strip_participle(word);
  turn_final_y(word);
  shorten_double_suffix(word);
  strip_derivation(word);
  tidy_ending(word);
  return word;
}

}  // namespace riata
