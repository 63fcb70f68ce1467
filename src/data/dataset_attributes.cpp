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
  return to_hex(hasher.value());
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
  return info;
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
  h5::write_attribute(file, "checksum", checksum_of(file));
  h5::write_attribute(file, "complete", 1);
}

}  // namespace riata
