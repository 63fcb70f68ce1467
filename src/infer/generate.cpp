#include "infer/generate.h"

#include <algorithm>
#include <iostream>

#include "base/log.h"
#include "infer/find_model.h"
#include "infer/search.h"
#include "text/templates/chat_template.h"
#include "text/utf8.h"

namespace riata {
namespace {

constexpr int64_t kDefaultNewTokens = 256;

int64_t room_after(int64_t context, const Predictor& predictor,
                   const GenerationSettings& settings) {
  const int64_t longest = std::min(predictor.model().max_length,
                                   settings.max_length.value_or(predictor.model().max_length));
  return std::min(settings.max_new_tokens, longest - context);
}

int candidates_needed(std::span<const Search> searches) {
  int count = 1;
  for (const Search& search : searches) count = std::max(count, search.candidates_needed());
  return count;
}

// Steps all the searches together. One that has ended leaves the batch.
void run_searches(Predictor& predictor, std::span<const std::vector<int32_t>> prompts,
                  std::span<Search> searches) {
  Predictor::Candidates candidates = predictor.start(prompts, candidates_needed(searches));
  while (true) {
    std::vector<int64_t> parents;
    std::vector<int32_t> tokens;
    size_t first = 0;
    for (Search& search : searches) {
      const size_t live = search.live();
      if (live == 0) continue;
      for (const Search::Move& move : search.step(std::span(candidates).subspan(first, live))) {
        parents.push_back(static_cast<int64_t>(first + move.parent));
        tokens.push_back(move.token);
      }
      first += live;
    }
    if (parents.empty()) return;
    candidates = predictor.advance(parents, tokens, candidates_needed(searches));
  }
}

std::string valid_text(std::string text, std::string_view name) {
  if (const size_t at = find_invalid_utf8(text); at != std::string::npos) {
    throw InputError("{} isn't UTF-8 at byte {}; convert it with iconv", flag_name(name), at + 1);
  }
  return text;
}

std::string chat_prompt(const InferOptions& options, const TokenizerFiles& files,
                        const Tokenizer& tokenizer) {
  if (files.chat_templates().empty()) {
    throw InputError(
        "{} has no chat template; give --chat-template, or leave out --chat and --system-prompt",
        files.folder().string());
  }
  std::vector<Datum> messages;
  const auto add = [&](const char* role, const std::string& content) {
    messages.push_back(
        Datum::object({"role", "content"}, {Datum::string(role), Datum::string(content)}));
  };
  if (options.system_prompt) add("system", valid_text(*options.system_prompt, "system_prompt"));
  add("user", options.prompt.value());
  return ChatTemplate(files, tokenizer).prompt({Datum::list(std::move(messages))});
}

// A chat's template writes its own special tokens, and a decoder's prompt has no closing ones.
std::vector<int32_t> encode_prompt(const std::string& text, const InferOptions& options,
                                   const Tokenizer& tokenizer, const Predictor& predictor) {
  std::vector<int32_t> ids;
  tokenizer.encode(text, options.chat ? SpecialTokens::kWithout : SpecialTokens::kWith, ids);
  if (!options.chat && !predictor.has_encoder()) {
    ids.resize(ids.size() - tokenizer.suffix().size());
  }
  if (!ids.empty()) return ids;
  if (const auto bos = tokenizer.special_ids().bos) return {*bos};
  throw InputError("--prompt is empty, and the tokenizer has no token to begin a text");
}

}  // namespace

std::vector<std::vector<int32_t>> answer_prompts(Predictor& predictor,
                                                 const GenerationSettings& settings,
                                                 std::span<const std::vector<int32_t>> prompts) {
  std::vector<size_t> places;
  std::vector<std::vector<int32_t>> inputs;
  std::vector<Search> searches;
  for (size_t i = 0; i < prompts.size(); ++i) {
    std::vector<int32_t> context = prompts[i];
    if (predictor.has_encoder())
      context = {static_cast<int32_t>(predictor.model().decoder_start_id)};
    const int64_t room = room_after(std::ssize(context), predictor, settings);
    if (room <= 0 || prompts[i].empty()) continue;
    places.push_back(i);
    inputs.push_back(prompts[i]);
    searches.emplace_back(settings, std::move(context), room);
  }
  if (!searches.empty()) run_searches(predictor, inputs, searches);
  std::vector<std::vector<int32_t>> answers(prompts.size());
  for (size_t i = 0; i < places.size(); ++i) answers[places[i]] = searches[i].answer();
  return answers;
}

void generate(const InferOptions& options, const World& world) {
  // All that can be checked without the weights is, since they may take minutes to load.
  ModelChoice model;
  std::optional<Tokenizer> tokenizer;
  GenerationSettings settings;
  std::string text;
  world.together([&] {
    options.require("prompt");
    text = valid_text(options.prompt.value(), "prompt");
    model = find_model_to_run(options, kGenerate).choice;
    const TokenizerFiles files(model.tokenizer);
    tokenizer.emplace(files);
    settings = choose_generation(options, kGenerate, model, *tokenizer, kDefaultNewTokens);
    if (options.chat) text = chat_prompt(options, files, *tokenizer);
  });
  Predictor predictor(model, options, world);
  world.on_root([&] {
    if (predictor.model().family.architecture == Architecture::kEncoder) {
      throw InputError("{} fills in masks and can't generate; choose a model with a decoder",
                       model.name);
    }
    const std::vector<int32_t> prompt = encode_prompt(text, options, *tokenizer, predictor);
    const int64_t context = predictor.has_encoder() ? 1 : std::ssize(prompt);
    const int64_t room = room_after(context, predictor, settings);
    if (room <= 0) {
      throw InputError(
          "the prompt has {} tokens, and the model takes {} with the answer; shorten it",
          prompt.size(), context + room);
    }
    const std::vector<int32_t> answer = answer_prompts(predictor, settings, {&prompt, 1}).front();
    std::cout << tokenizer->decode(answer, SpecialTokens::kWithout) << '\n' << std::flush;
    if (std::ssize(answer) == room &&
        std::ranges::count(settings.stop_tokens, answer.back()) == 0) {
      if (room < settings.max_new_tokens) {
        log::warning("the answer was cut at the model's limit of {} tokens", context + room);
      } else if (!options.max_new_tokens) {
        log::warning("the answer was cut at {} tokens; --max-new-tokens allows more", room);
      }
    }
  });
}

}  // namespace riata
