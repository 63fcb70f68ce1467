#include "data/dataset_attributes.h"

#include "base/hash.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

std::string checksum_of(const h5::Handle& file) {
  Hasher hasher;
  for (const char* name :
       {"task", "tokenizer_fingerprint", "fingerprint", "settings", "inputs_stamp", "warnings"}) {
    hasher.add_text(h5::read_text(file, name));
  }
  for (const char* name : {"max_token_id", "longest_example"}) {
    hasher.add_number(h5::read_integer(file, name));
  }
  for (const char* name : {"classes", "sources"}) {
    if (h5::has_attribute(file, name)) hasher.add_text(h5::read_text(file, name));
  }
  return to_hex(hasher.value());
}

void read_classes_and_sources(const h5::Handle& file, DatasetInfo& info) {
  const Datum classes = from_json(h5::read_text(file, "classes"));
  info.classes = {.problem = find_problem(classes["problem_type"].as_string()).value_or(Problem()),
                  .is_multi_hot = classes["multi_hot"].as_integer() != 0};
  for (const Datum& name : classes["names"].items())
    info.classes.names.emplace_back(name.as_string());
  const Datum sources = from_json(h5::read_text(file, "sources"));
  for (const Datum& source : sources.items()) {
    info.sources.push_back({std::string(source["name"].as_string()),
                            source["examples"].as_integer(), source["held_out"].as_integer(),
                            source["drawn"].as_integer()});
  }
}

}  // namespace

DatasetInfo read_info(const h5::Handle& file, int64_t version) {
  if (!h5::has_attribute(file, "complete") || h5::read_integer(file, "complete") != 1) {
    throw Error("it is not marked complete");
  }
  if (version != 1 && h5::read_text(file, "checksum") != checksum_of(file)) {
    throw Error("its attributes fail their checksum");
  }
  const std::optional<Task> task = find_task(h5::read_text(file, "task"));
  if (!task) throw Error("its task is unknown");
  DatasetInfo info{.task = *task,
                   .tokenizer_fingerprint = h5::read_text(file, "tokenizer_fingerprint"),
                   .fingerprint = h5::read_text(file, "fingerprint"),
                   .max_token_id = static_cast<int32_t>(h5::read_integer(file, "max_token_id")),
                   .longest_example = h5::read_integer(file, "longest_example"),
                   .inputs_stamp = h5::read_text(file, "inputs_stamp")};
  const Datum settings = from_json(h5::read_text(file, "settings"));
  for (const std::string& name : settings.keys()) info.settings[name] = to_text(settings[name]);
  const Datum losses = version == 1 ? Datum() : from_json(h5::read_text(file, "warnings"));
  for (const Datum& loss : losses.items()) info.losses.push_back(to_text(loss));
  if (version >= 3) read_classes_and_sources(file, info);
  return info;
}

std::array<std::string, 2> classes_and_sources(const DatasetInfo& info) {
  std::vector<Datum> names;
  names.reserve(info.classes.names.size());
  for (const std::string& name : info.classes.names) names.push_back(Datum::string(name));
  std::vector<Datum> sources;
  sources.reserve(info.sources.size());
  for (const auto& [name, examples, held_out, drawn] : info.sources) {
    sources.push_back(Datum::object({"name", "examples", "held_out", "drawn"},
                                    {Datum::string(name), Datum::integer(examples),
                                     Datum::integer(held_out), Datum::integer(drawn)}));
  }
  return {to_json(Datum::object({"problem_type", "multi_hot", "names"},
                                {Datum::string(std::string(problem_name(info.classes.problem))),
                                 Datum::boolean(info.classes.is_multi_hot), Datum::list(names)})),
          to_json(Datum::list(sources))};
}

void write_info(const h5::Handle& file, const DatasetInfo& info) {
  std::vector<std::string> names;
  std::vector<Datum> values;
  for (const auto& [name, value] : info.settings) {
    names.push_back(name);
    values.push_back(Datum::string(value));
  }
  std::vector<Datum> losses;
  losses.reserve(info.losses.size());
  for (const std::string& loss : info.losses) losses.push_back(Datum::string(loss));
  h5::write_attribute(file, "task", task_name(info.task));
  h5::write_attribute(file, "tokenizer_fingerprint", info.tokenizer_fingerprint);
  h5::write_attribute(file, "fingerprint", info.fingerprint);
  h5::write_attribute(file, "max_token_id", info.max_token_id);
  h5::write_attribute(file, "longest_example", info.longest_example);
  h5::write_attribute(file, "settings", to_json(Datum::object(names, values)));
  h5::write_attribute(file, "inputs_stamp", info.inputs_stamp);
  h5::write_attribute(file, "warnings", to_json(Datum::list(losses)));
  if (info.version() >= 3) {
    const auto [classes, sources] = classes_and_sources(info);
    h5::write_attribute(file, "classes", classes);
    h5::write_attribute(file, "sources", sources);
  }
  h5::write_attribute(file, "checksum", checksum_of(file));
  h5::write_attribute(file, "complete", 1);
}

}  // namespace riata
