#include "text/templates/chat_answers.h"

#include <algorithm>
#include <map>
#include <optional>

#include "text/templates/jinja_builtins.h"
#include "text/utf8.h"

namespace riata {
namespace {

constexpr size_t kNone = std::string_view::npos;

constexpr size_t kMostMessagesCompared = 1000;
constexpr size_t kShortestHeader = 3;
constexpr std::string_view kProbe = "Quince";

size_t common_prefix(std::string_view a, std::string_view b) {
  size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
  while (size > 0 && size < a.size() && is_utf8_continuation(a[size])) --size;
  return size;
}

// The longest end of `a` that begins `b`.
size_t overlap(std::string_view a, std::string_view b) {
  while (!b.starts_with(a)) a.remove_prefix(1);
  return a.size();
}

Datum message(const char* role, std::string_view text) {
  return Datum::object({"role", "content"}, {Datum::string(role), jinja::text_value(text)});
}

TurnFrame frame_after(std::vector<Datum> messages, const RenderMessages& render) {
  const std::string plain = render(Datum::list(messages), false).text;
  const jinja::Output prompted = render(Datum::list(messages), true);
  // Some templates always prompt, and some end a chat that isn't prompted with EOS.
  const bool extends =
      prompted.passes.empty() || (prompted.text.starts_with(plain) && prompted.text != plain);
  size_t start = extends ? common_prefix(prompted.text, plain) : prompted.passes.back().bytes.end;
  TurnFrame frame{.header = prompted.text.substr(start)};
  messages.push_back(message("assistant", kProbe));
  const jinja::Output last = render(Datum::list(messages), false);
  if (const size_t at = last.text.rfind(kProbe); at != kNone)
    frame.closing = last.text.substr(at + kProbe.size());
  const void* answer = messages.back().identity();
  messages.insert(messages.end(), {message("user", "Hello"), message("assistant", "Hello")});
  std::vector<std::string> turns;
  for (const jinja::Output& output : {last, render(Datum::list(messages), false)}) {
    if (start != kNone && output.text.starts_with(prompted.text.substr(0, start)))
      turns.push_back(output.text.substr(start));
    // The prompt may first close the question's turn, which the pass over that does otherwise.
    const auto pass = std::ranges::find(output.passes, answer, &jinja::Pass::item);
    if (pass == output.passes.end()) continue;
    const std::string turn = output.text.substr(pass->bytes.begin, pass->bytes.size());
    if (const size_t shared = overlap(frame.header, turn);
        shared > kShortestHeader && turn.find(frame.header) == kNone) {
      frame.header.erase(0, frame.header.size() - shared);
      turns.assign({turn});
      start = kNone;
    }
  }
  frame.stem = frame.header;
  for (const std::string& turn : turns) frame.stem.resize(common_prefix(frame.stem, turn));
  return frame;
}

// The places of the messages that the passes went over.
std::map<const void*, size_t> places_in(const Chat& chat) {
  std::map<const void*, size_t> places;
  for (const Datum& each : chat.messages.items()) places.emplace(each.identity(), places.size());
  return places;
}

ChatAnswer answer_at(Range bytes, const Chat& chat, size_t index) {
  return {bytes, text_of(chat.messages.items()[index]["content"])};
}

// The turn without its header, and without any preamble that stands before that.
Range after_header(std::string_view text, Range turn, const TurnFrame& frame,
                   std::string_view content) {
  const std::string_view all = text.substr(turn.begin, turn.size());
  content = jinja::strip(content);
  size_t start = all.find(frame.stem);
  if (start == kNone || (!content.empty() && all.rfind(content) < start)) start = 0;
  const std::string_view rest = all.substr(start);
  start += rest.starts_with(frame.header) ? frame.header.size() : common_prefix(rest, frame.stem);
  return {turn.begin + start, turn.end};
}

// Of the messages before `end`.
std::string text_up_to(size_t end, bool add_generation_prompt, const Chat& chat,
                       const RenderMessages& render) {
  const auto messages = chat.messages.items().first(end);
  return render(Datum::list({messages.begin(), messages.end()}), add_generation_prompt).text;
}

// For a turn that no pass of a loop wrote: compares the texts of the chat up to it and with it.
// This is quadratic, and wrong for a template that rewrites earlier turns, so it checks for that.
std::optional<Range> turn_by_comparing(const Chat& chat, size_t index, std::string_view text,
                                       const TurnFrame& frame, const RenderMessages& render) {
  if (index == 0 || index >= kMostMessagesCompared) return std::nullopt;
  std::string before = text_up_to(index, true, chat, render);
  if (before.ends_with(frame.header)) before.resize(before.size() - frame.header.size());
  if (!text.starts_with(before)) return std::nullopt;
  const std::string with_turn = text_up_to(index + 1, false, chat, render);
  if (text.starts_with(with_turn) && with_turn.size() >= before.size())
    return Range{before.size(), with_turn.size()};
  // The end of the chat may have more than the end of a turn, such as EOS.
  const std::string content = text_of(chat.messages.items()[index]["content"]);
  const std::string_view core = jinja::strip(content);
  const std::string_view last_line = core.substr(core.rfind('\n') + 1);
  for (size_t at = text.find(last_line, before.size() + frame.stem.size()); at != kNone;
       at = text.find(last_line, at + 1)) {
    const size_t closing = common_prefix(text.substr(at + last_line.size()), frame.closing);
    if (closing >= std::min<size_t>(frame.closing.size(), 3))
      return Range{before.size(), at + last_line.size() + closing};
  }
  return std::nullopt;
}

}  // namespace

TurnFrame find_turn_frame(const RenderMessages& render) {
  try {
    return frame_after({message("user", "Hello")}, render);
  } catch (const BadRecord&) {
    try {
      return frame_after({message("system", "Hello"), message("user", "Hello")}, render);
    } catch (const BadRecord& fault) {
      throw InputError("even for a chat of greetings, {}", fault.what());
    }
  }
}

std::vector<ChatAnswer> marked_answers(const Chat& chat, const jinja::Output& output) {
  const std::map<const void*, size_t> places = places_in(chat);
  std::vector<size_t> turns;
  for (size_t i = 0; i < places.size(); ++i) {
    if (chat.messages.items()[i]["role"].as_string() == "assistant") turns.push_back(i);
  }
  const auto is_left_out = [&](size_t i) {
    return i < chat.first_answer || (std::ranges::binary_search(turns, i) && !chat.is_answer(i));
  };
  std::vector<ChatAnswer> answers;
  auto pass = output.passes.begin();
  std::optional<size_t> speaker;
  for (size_t i = 0; i < output.generations.size(); ++i) {
    const Range marked = output.generations[i];
    // A mark after a pass, as round a closing EOS, belongs to that turn too.
    for (; pass != output.passes.end() && pass->bytes.begin <= marked.begin; ++pass) {
      if (places.contains(pass->item)) speaker = places.at(pass->item);
    }
    const bool is_in_order = !speaker && output.generations.size() == turns.size();
    if (const std::optional<size_t> index = is_in_order ? turns[i] : speaker) {
      if (!is_left_out(*index)) answers.push_back(answer_at(marked, chat, *index));
    } else if (std::ranges::any_of(turns, is_left_out)) {
      throw BadRecord(
          "only some of the assistant's turns are to be learnt, and the chat template's {{% "
          "generation %}} tags don't tell which is which");
    } else {
      answers.push_back({marked});
    }
  }
  return answers;
}

// An answer is what the template wrote in its pass over an assistant's message. That holds also if
// it rewrites earlier turns, or moves the system prompt to the last question.
std::vector<ChatAnswer> find_answers(const Chat& chat, const jinja::Output& output,
                                     const TurnFrame& frame, const RenderMessages& render) {
  const std::span<const Datum> messages = chat.messages.items();
  std::multimap<const void*, Range> passes;
  for (const jinja::Pass& pass : output.passes) passes.emplace(pass.item, pass.bytes);
  const auto is_result = [&](size_t i) {
    return i < std::min(messages.size(), kMostMessagesCompared) &&
           messages[i]["role"].as_string() == "tool";
  };
  std::vector<ChatAnswer> answers;
  const auto add = [&](size_t i, Range turn) {
    ChatAnswer& answer = answers.emplace_back(answer_at(turn, chat, i));
    Range& bytes = answer.bytes = after_header(output.text, turn, frame, answer.content);
    // After a tool's result, some templates have a header of another kind.
    if (bytes.begin == turn.begin && is_result(i - 1)) {
      const std::string prompt = text_up_to(i, true, chat, render);
      if (output.text.starts_with(prompt))
        bytes.begin = std::clamp(prompt.size(), turn.begin, turn.end);
    }
    // Others write the result inside the turn that asks for it.
    if (!is_result(i + 1)) return;
    const auto own = passes.find(messages[i + 1].identity());
    if (own != passes.end() && own->second.begin >= turn.end) return;
    const size_t asked = common_prefix(output.text, text_up_to(i + 1, false, chat, render));
    if (asked > bytes.begin) bytes.end = std::min(bytes.end, asked);
  };
  for (size_t i = 0; i < messages.size(); ++i) {
    if (!chat.is_answer(i)) continue;
    const auto [first, last] = passes.equal_range(messages[i].identity());
    std::for_each(first, last, [&](const auto& pass) { add(i, pass.second); });
    if (first != last) continue;
    if (const auto turn = turn_by_comparing(chat, i, output.text, frame, render)) {
      add(i, *turn);
    } else if (passes.empty() ||
               output.text.find(jinja::strip(text_of(messages[i]["content"]))) != kNone) {
      throw BadRecord(
          "the assistant's turn in message {} can't be told from the rest of the chat template's "
          "text; put {{% generation %}} tags round it",
          i + 1);
    }
  }
  std::ranges::stable_sort(answers, {},
                           [](const ChatAnswer& answer) { return answer.bytes.begin; });
  return answers;
}

}  // namespace riata
