#include "train/reference.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/hash.h"
#include "base/json.h"
#include "options/run_record.h"

namespace riata {
namespace {

std::string stamp_of(const Settings& of_run) {
  Hasher hasher;
  for (const char* name : {"the model's config", kWeightsSetting, "the adapter", kDatasetSetting,
                           "base_precision", "seed"})
    hasher.add_text(of_run.at(name));
  return to_hex(hasher.value());
}

std::string checksum_of(const std::string& stamp, const Json& line) {
  return to_hex(hash_text(stamp + line.at("split").dump() + line.at("scores").dump()));
}

}  // namespace

Reference::Reference(const fs::path& run_dir, const Settings& of_run, const World& world)
    : world_(&world), path_(run_dir / "reference.jsonl"), stamp_(stamp_of(of_run)) {
  constexpr size_t kBytesAtOnce = 16 << 20;
  std::ifstream file;
  if (world.is_root()) file.open(path_);
  for (bool holds = true; holds;) {
    std::string lines;
    for (std::string line; lines.size() < kBytesAtOnce && std::getline(file, line) && !file.eof();)
      lines += line + "\n";
    std::istringstream shared(world.broadcast(lines));
    holds = shared.peek() != EOF;
    for (std::string line; holds && std::getline(shared, line);) holds = take(line);
  }
}

bool Reference::take(const std::string& text) try {
  const Json line = parse_json(text, path_.string());
  if (line.at("checksum") != checksum_of(stamp_, line)) return false;
  Scores& scores = scores_.at(line["split"] == split_name(Split::kTrain) ? 0 : 1);
  for (const Json& row : line["scores"]) scores[row.at(0)] = {row.at(1), row.at(2)};
  size_ += text.size() + 1;
  return true;
} catch (const Json::exception&) {
  return false;
} catch (const InputError&) {
  return false;
}

void Reference::add(Split split, std::span<const Outcome> outcomes) {
  Json line{{"split", split_name(split)}};
  for (const Outcome& outcome : outcomes) {
    if (!std::isfinite(outcome.scores[0] + outcome.scores[1]))
      throw InputError("the model's loss isn't finite; check its weights, or try --precision fp32");
    line["scores"].push_back({outcome.example, outcome.scores[0], outcome.scores[1]});
  }
  line["checksum"] = checksum_of(stamp_, line);
  const std::string text = line.dump();
  world_->on_root([&] {
    if (!file_) fs::resize_file(file_.emplace(path_, File::Mode::kUpdate).path(), size_);
    file_->write_at(size_, (text + "\n").data(), text.size() + 1);
  });
  take(text);
}

}  // namespace riata
