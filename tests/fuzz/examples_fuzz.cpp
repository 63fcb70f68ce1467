// The input is four lines: three digits that pick the task and the lengths, a source template, a
// target template and a JSON record. No example may pass the lengths.
#include <cstdlib>
#include <sstream>

#include "data/examples.h"
#include "temporary_folder.h"

namespace riata {
namespace {

constexpr std::string_view kTokenizerJson = R"({
  "added_tokens": [{"id": 0, "content": "<unk>", "special": true},
                   {"id": 1, "content": "<s>", "special": true},
                   {"id": 2, "content": "</s>", "special": true}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"},
  "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]},
  "decoder": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"},
  "model": {"type": "BPE", "unk_token": "<unk>", "merges": ["a a", "_ a", "aa b"],
            "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "_": 3, "a": 4, "b": 5, "aa": 6, "_a": 7,
                      "aab": 8}}})";

constexpr std::string_view kChatTemplate =
    "{% for m in messages %}{{ m.role[0] }} {{ m.content }}{% endfor %}"
    "{{ 'a ' if add_generation_prompt }}";

void exercise(const std::string& input) {
  static TemporaryFolder folder;
  static const fs::path model = folder.write("chat_template.jinja", kChatTemplate).parent_path();
  static const Tokenizer tokenizer(folder.write("tokenizer.json", kTokenizerJson).parent_path());
  std::istringstream lines(input.substr(3));
  std::vector<std::string> arguments;
  std::string line;
  std::getline(lines, line);
  for (const char* flag : {"--source-template=", "--target-template="}) {
    if (std::getline(lines, line) && !line.empty()) arguments.push_back(flag + line);
  }
  std::getline(lines, line);
  const auto digit = [&](size_t at) { return static_cast<unsigned char>(input[at]) % size_t{16}; };
  const ExampleRules rules{static_cast<Task>(digit(0) % 8), 3 + digit(1), 2 + digit(2)};
  const Record record{.fields = from_json(line)};
  const RecordLayout layout(DataOptions{Options(arguments)});
  Spool spool(model);
  ExampleMaker(tokenizer, {model}, layout, rules, spool).add(record);

  const size_t limit = rules.max_length * (has_pairs(rules.task) ? 2 : 1) +
                       (rules.task == Task::kSeq2Seq ? rules.max_target_length : 0);
  spool.sizes.rewind();
  for (int64_t i = 0; i < spool.examples; ++i) {
    SpooledSize size;
    spool.sizes.read(std::span(&size, 1));
    if (size.tokens < (rules.task == Task::kClassify ? 1 : 2) || size.tokens > limit) std::abort();
  }
}

}  // namespace
}  // namespace riata

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    if (size >= 3) riata::exercise({reinterpret_cast<const char*>(data), size});
  } catch (const riata::InputError&) {
    return 0;
  }
  return 0;
}
