#include "infer/search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/random.h"

namespace riata {
namespace {

using Move = Search::Move;
using EarlyStopping = GenerationSettings::EarlyStopping;

constexpr int kWholeVocabulary = std::numeric_limits<int>::max();

// `moves` come best first, and their scores are logits. `uniform` is in [0, 1).
Move draw(std::span<const Move> moves, const GenerationSettings& settings, double uniform) {
  if (settings.top_k > 0) moves = moves.first(std::min<size_t>(moves.size(), settings.top_k));
  std::vector<double> weights;
  for (const Move& move : moves) {
    weights.push_back(std::exp((move.score - moves.front().score) / settings.temperature));
  }
  const double enough = settings.top_p * std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> running{weights.front()};
  for (const double weight : std::span(weights).subspan(1)) {
    if (running.back() >= enough || weight < settings.min_p) break;
    running.push_back(running.back() + weight);
  }
  return moves[std::ranges::lower_bound(running, uniform * running.back()) - running.begin()];
}

}  // namespace

Search::Search(const GenerationSettings& settings, std::vector<int32_t> context,
               int64_t max_new_tokens)
    : settings_(&settings),
      context_size_(std::ssize(context)),
      max_new_tokens_(max_new_tokens),
      live_{{std::move(context)}} {}

int Search::candidates_needed() const {
  const GenerationSettings& settings = *settings_;
  if (settings.repetition_penalty < 1 || (settings.do_sample && settings.top_k == 0)) {
    return kWholeVocabulary;
  }
  // Each token that may stop, be banned or be penalised lets one more in.
  int64_t count = settings.do_sample ? settings.top_k : settings.num_beams;
  count += std::ssize(settings.stop_tokens) + std::ssize(settings.suppress_tokens);
  if (settings.repetition_penalty > 1 || settings.no_repeat_ngram_size > 0) {
    count += context_size_ + new_tokens_;
  }
  return static_cast<int>(std::min<int64_t>(count, kWholeVocabulary));
}

std::vector<int32_t> Search::banned_after(std::span<const int32_t> tokens) const {
  std::vector<int32_t> banned = settings_->suppress_tokens;
  if (new_tokens_ < settings_->min_new_tokens || std::ssize(tokens) < settings_->min_length) {
    banned.insert(banned.end(), settings_->stop_tokens.begin(), settings_->stop_tokens.end());
  }
  const auto n = static_cast<size_t>(settings_->no_repeat_ngram_size);
  for (size_t i = 0; n > 0 && i + n <= tokens.size(); ++i) {
    if (std::ranges::equal(tokens.subspan(i, n - 1), tokens.last(n - 1))) {
      banned.push_back(tokens[i + n - 1]);
    }
  }
  std::ranges::sort(banned);
  return banned;
}

void Search::add_moves(size_t parent, std::span<const Candidate> candidates,
                       std::vector<Move>& moves) const {
  const Sequence& sequence = live_[parent];
  const std::vector<int32_t> banned = banned_after(sequence.tokens);
  const auto penalty = static_cast<float>(settings_->repetition_penalty);
  std::vector<int32_t> seen;
  if (penalty != 1) seen = sequence.tokens;
  std::ranges::sort(seen);
  const bool has_beams = settings_->num_beams > 1;
  for (const Candidate& candidate : candidates) {
    if (std::isnan(candidate.log_probability)) {
      throw InputError(
          "the model's logits aren't finite; check its weights, or try --precision fp32");
    }
    if (std::ranges::binary_search(banned, candidate.token)) continue;
    // transformers penalises a beam's log-probabilities, but otherwise the logits.
    float score = has_beams ? candidate.log_probability : candidate.logit;
    if (std::ranges::binary_search(seen, candidate.token)) {
      score = score < 0 ? score * penalty : score / penalty;
    }
    moves.push_back({parent, candidate.token, has_beams ? sequence.score + score : score});
  }
}

std::vector<Move> Search::step(std::span<const std::vector<Candidate>> candidates) {
  std::vector<Move> moves;
  for (size_t parent = 0; parent < live_.size(); ++parent) {
    add_moves(parent, candidates[parent], moves);
  }
  std::ranges::stable_sort(moves, std::greater(), &Move::score);
  if (settings_->do_sample && !moves.empty()) {
    moves.front() = draw(moves, *settings_, to_uniform(random_key(settings_->seed, new_tokens_)));
    moves.resize(1);
  }
  if (moves.empty() && finished_.empty()) finished_.push_back(live_.front());
  ++new_tokens_;

  const auto beams = static_cast<size_t>(settings_->num_beams);
  std::vector<Move> taken;
  std::vector<Sequence> next;
  for (size_t rank = 0; rank < moves.size() && next.size() < beams; ++rank) {
    const Move& move = moves[rank];
    const bool stops = new_tokens_ == max_new_tokens_ ||
                       std::ranges::count(settings_->stop_tokens, move.token) > 0;
    if (stops && rank >= beams) continue;
    Sequence& sequence = (stops ? finished_ : next).emplace_back(live_[move.parent]);
    sequence.tokens.push_back(move.token);
    sequence.score = stops ? per_length(move.score, new_tokens_) : move.score;
    if (!stops) taken.push_back(move);
  }
  std::ranges::stable_sort(finished_, std::greater(), &Sequence::score);
  if (finished_.size() > beams) finished_.resize(beams);
  live_ = std::move(next);
  if (finished_.size() == beams && !beams_can_improve()) {
    live_.clear();
    taken.clear();
  }
  return taken;
}

// Whether a live sequence might yet beat the worst of a full list of finished ones.
bool Search::beams_can_improve() const {
  if (live_.empty() || settings_->num_beams == 1) return false;
  if (settings_->early_stopping == EarlyStopping::kWhenFull) return false;
  const bool at_longest =
      settings_->early_stopping == EarlyStopping::kNever && settings_->length_penalty > 0;
  return per_length(live_.front().score, at_longest ? max_new_tokens_ : new_tokens_) >
         finished_.back().score;
}

float Search::per_length(float score, int64_t length) const {
  return score / static_cast<float>(std::pow(length, settings_->length_penalty));
}

std::vector<int32_t> Search::answer() const {
  const std::vector<int32_t>& tokens = finished_.at(0).tokens;
  return {tokens.begin() + context_size_, tokens.end()};
}

}  // namespace riata
