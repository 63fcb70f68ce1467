#include "store/gather/source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "cluster/world.h"
#include "store/gather/rename.h"
#include "store/local_steps.h"
#include "store/torch/dcp.h"
#include "store/torch/deepspeed.h"

namespace riata {
namespace {

enum class Format : uint8_t { kDcp, kHuggingFaceShards, kDeepSpeed };

// Folders are named as they start a file's name: "" or "a/b/".
std::string folder_of(std::string_view name) {
  return std::string(name.substr(0, name.rfind('/') + 1));
}

std::string parent_of(std::string_view folder) {
  return folder_of(folder.substr(0, folder.empty() ? 0 : folder.size() - 1));
}

// Collective. A step that hasn't reached the run folder: the newest, or the one that is named.
std::optional<Location> locate_on_nodes(const GatherOptions& options, const World& world) {
  if (!options.local_dir) return std::nullopt;
  const fs::path shared = options.run_dir() / "checkpoints";
  std::string name;
  world.on_root([&] {
    const std::string id = read_local_id(options.run_dir());
    if (!id.empty()) name = fs::path(local_name(options.run_dir())) / id;
  });
  name = world.broadcast(name);
  if (name.empty()) return std::nullopt;
  const fs::path local = *options.local_dir / name;
  const std::vector<int64_t> drained = steps_on_any_node(shared, world.is_root(), world);
  const std::vector<int64_t> steps = steps_on_any_node(local, true, world);
  if (options.checkpoint.empty()) {
    if (steps.empty() || (!drained.empty() && drained.back() >= steps.back())) return std::nullopt;
    return Location{{step_folder(local, steps.back())}, "", shared};
  }
  const fs::path named = world.broadcast(resolved(options.checkpoint.front()));
  for (const int64_t step : steps) {
    if (named == world.broadcast(resolved(step_folder(shared, step))) &&
        std::ranges::count(drained, step) == 0) {
      return Location{{step_folder(local, step)}};
    }
  }
  return std::nullopt;
}

// The newest step, or the one that a finished run has chosen.
Location result_in(const fs::path& steps, const fs::path& newest) {
  Json state;
  try {
    const CheckpointInfo info = open_checkpoint(newest).info;
    if (info.finished) state = Json::parse(info.state, nullptr, /*allow_exceptions=*/false);
  } catch (const InputError&) {
    return {{newest}, "", steps};  // Its shards may lie on other nodes; any damage shows later.
  }
  if (!state.contains("exported_step") || !state["exported_step"].is_number_integer() ||
      !state["total_steps"].is_number_integer())
    return {{newest}, "", steps};
  const fs::path chosen = step_folder(steps, state["exported_step"]);
  if (!fs::exists(chosen / kManifestName)) {
    throw InputError("the run's best checkpoint, {}, is gone; gather another with --checkpoint",
                     chosen.string());
  }
  return {{chosen}, "", steps, state["total_steps"]};
}

Location locate_here(const GatherOptions& options) {
  if (options.checkpoint.empty()) {
    const fs::path steps = options.run_dir() / "checkpoints";
    if (const auto newest = newest_complete(steps)) return result_in(steps, *newest);
    throw InputError("{} holds no complete checkpoint; check --run-dir, or give --checkpoint",
                     steps.string());
  }
  const std::vector<std::string>& paths = options.checkpoint;
  const fs::path first = paths.at(0);
  if (paths.size() == 1 && fs::is_regular_file(first)) {
    return {{fs::absolute(first).parent_path()}, first.filename()};
  }
  for (const fs::path& steps : {first / "checkpoints", first}) {
    const auto newest = paths.size() == 1 ? newest_complete(steps) : std::nullopt;
    if (newest) return result_in(steps, *newest);
  }
  return {{paths.begin(), paths.end()}};
}

// Riata's own shards are left out: their checksums tell a good copy from a bad one.
bool identifies_checkpoint(std::string_view name) {
  return name == kManifestName || name.ends_with(".metadata") || name.ends_with(".distcp") ||
         name.ends_with("_optim_states.pt") || name.ends_with("model.safetensors") ||
         name.ends_with("model.bin") || name.starts_with("model-") || is_hugging_face_shard(name) ||
         name == "latest";
}

// Compares where the shorter ends, since it may only have been cut short. That is also where a
// file of PyTorch's keeps its checksums.
bool could_be_copies(const fs::path& one, const fs::path& other) {
  const uint64_t end = std::min(fs::file_size(one), fs::file_size(other));
  const auto read_end = [end](const fs::path& path) {
    std::string bytes(std::min<uint64_t>(end, 64 << 10), '\0');
    File(path).read_at(end - bytes.size(), bytes.data(), bytes.size());
    return bytes;
  };
  return read_end(one) == read_end(other);
}

// A pattern such as checkpoint-* easily names several steps, whose files have the same names.
void check_folders_agree(const Files& files, const std::vector<fs::path>& folders) {
  for (FileId file = 0; folders.size() > 1 && file < files.count(); ++file) {
    if (!identifies_checkpoint(files.name(file))) continue;
    fs::path first;
    for (const fs::path& folder : folders) {
      const fs::path path = folder / files.name(file);
      if (!fs::is_regular_file(path)) continue;
      if (first.empty()) {
        first = path;
      } else if (!could_be_copies(first, path)) {
        throw InputError("{} and {} differ; give only the folders of one checkpoint",
                         first.string(), path.string());
      }
    }
  }
}

bool is_riata_checkpoint(Files& files) {
  for (FileId file = 0; file < files.count(); ++file) {
    const std::string& name = files.name(file);
    if (name.starts_with("rank-") && name.ends_with(".safetensors")) return true;
  }
  const auto manifest = files.find(kManifestName);
  if (!manifest) return false;
  const std::string start = files.read_text(*manifest, 0, std::min(files.size(*manifest), 99UL));
  return start.find("riata-checkpoint") != std::string::npos;
}

std::optional<FileId> find_plain_weights(const Files& files, const std::string& named) {
  if (is_hugging_face_shard(named)) return std::nullopt;
  if (named.ends_with(".safetensors") || named.ends_with(".bin") || named.ends_with(".pth") ||
      named.ends_with(".index.json") || named.ends_with(".ckpt") || named.ends_with(".pth.tar") ||
      (named.ends_with(".pt") && !named.ends_with("_states.pt"))) {
    return files.find(named);
  }
  auto file = find_model_weights(files);
  for (const char* name :
       {"adapter_model.safetensors", "adapter_model.bin", "pytorch_model_fsdp.bin"}) {
    if (!file) file = files.find(name);
  }
  return file;
}

// DeepSpeed's `latest` file names the last of the checkpoints beside it.
void keep_latest(Files& files, std::map<std::string, Format>& found) {
  const auto latest = files.find("latest");
  if (!latest || std::ranges::none_of(
                     found, [](const auto& entry) { return entry.second == Format::kDeepSpeed; })) {
    return;
  }
  std::string tag = files.read_text(*latest, 4096);
  tag = tag.substr(0, tag.find_last_not_of(" \t\r\n/") + 1) + "/";
  if (!found.contains(tag)) {
    throw InputError("{} names {:.200}, which isn't there; give a checkpoint's own folder",
                     files.describe(*latest), tag);
  }
  found = {{tag, Format::kDeepSpeed}};
}

std::map<std::string, Format> find_shard_folders(Files& files) {
  std::map<std::string, Format> found;
  for (FileId file = 0; file < files.count(); ++file) {
    const std::string& name = files.name(file);
    const std::string folder = folder_of(name);
    if (name.ends_with(".distcp") || name == folder + ".metadata") {
      // Accelerate puts the optimiser's state in a second checkpoint beside the model's.
      if (!folder.substr(parent_of(folder).size()).starts_with("optimizer")) {
        found[folder] = Format::kDcp;
      }
    } else if (is_hugging_face_shard(name.substr(folder.size()))) {
      found[folder] = Format::kHuggingFaceShards;
    } else if (name.ends_with("model_states.pt") || name.ends_with("_optim_states.pt")) {
      found[folder] = Format::kDeepSpeed;
    }
  }
  if (found.contains("")) return {*found.find("")};
  keep_latest(files, found);
  return found;
}

struct Choice {
  bool is_riata = false;
  std::optional<FileId> plain_weights;
  Format format = Format::kDcp;
  std::string subfolder;
};

Choice recognise(Files& files, const std::string& named_file) {
  if (is_riata_checkpoint(files)) return {.is_riata = true};
  const auto plain = find_plain_weights(files, named_file);
  if (plain && files.name(*plain) == named_file) return {.plain_weights = plain};
  const auto found = find_shard_folders(files);
  const bool near =
      std::ranges::any_of(found, [](const auto& entry) { return parent_of(entry.first).empty(); });
  const bool names_shard = named_file.ends_with(".distcp") || named_file.ends_with("_states.pt");
  if (found.empty() && !named_file.empty() && !names_shard && !named_file.ends_with(".json")) {
    throw InputError(
        "the format of {} is unknown; give a file of torch.save or safetensors, or the folder of a "
        "Riata, FSDP or DeepSpeed checkpoint",
        named_file);
  }
  if (plain && !near) return {.plain_weights = plain};
  if (found.size() == 1)
    return {.format = found.begin()->second, .subfolder = found.begin()->first};
  if (found.empty()) {
    throw InputError(
        "{} holds no checkpoint: no manifest.json, .distcp files, DeepSpeed *_states.pt files or "
        "model weights; name the checkpoint's own folder",
        files.describe());
  }
  std::vector<std::string> names;
  names.reserve(found.size());
  for (const auto& [folder, format] : found) names.push_back(folder);
  throw InputError(
      "{} holds shards in several folders: {}; give --checkpoint one of them, or all of them if "
      "they are copies from the nodes of one run",
      files.describe(), abridge(names, 8));
}

void take_riata_checkpoint(Source& source) {
  Checkpoint checkpoint = open_checkpoint(source.files);
  source.kind = fmt::format("Riata checkpoint of step {}", checkpoint.info.step);
  source.catalog = std::move(checkpoint.catalog);
  for (const StoredTensor& tensor : source.catalog.tensors()) {
    if (!tensor.name.starts_with(kWeightsPrefix)) continue;
    source.weights.push_back(tensor);
    source.weights.back().name.erase(0, kWeightsPrefix.size());
  }
  source.export_dtypes = checkpoint.info.export_dtypes;
  for (const auto& [alias, name] : checkpoint.info.aliases) {
    source.weights.push_back(source.catalog.at(std::string(kWeightsPrefix) + name));
    source.weights.back().name = alias;
    if (source.export_dtypes.contains(name)) {
      source.export_dtypes.emplace(alias, source.export_dtypes[name]);
    }
  }
  source.side_files = std::move(checkpoint.side_files);
  source.run = std::move(checkpoint.info);
  source.run_id = checkpoint.id;
}

void take_deepspeed_checkpoint(Source& source, const std::string& subfolder) {
  DeepSpeedModel model = list_deepspeed(source.files, subfolder);
  source.kind = "DeepSpeed checkpoint";
  source.catalog = std::move(model.catalog);
  source.has_own_names = model.has_own_names;
  // Its own converter widens the buffers, to go with the fp32 weights.
  for (const std::string& name : model.buffers) source.export_dtypes[name] = DType::kF32;
}

// Trainer keeps the adapter's config one folder above the shards, which may be the one named.
std::string read_adapter_config_above(const fs::path& folder) {
  const fs::path named = fs::weakly_canonical(folder / ".") / "";
  const std::string name = named.parent_path().filename();
  const fs::path config = named.parent_path().parent_path() / "adapter_config.json";
  const bool is_trainers =
      name.starts_with("pytorch_model_fsdp") || name.starts_with("global_step");
  return is_trainers && fs::is_regular_file(config) ? read_file(config) : "";
}

}  // namespace

std::optional<fs::path> newest_complete(const fs::path& steps) {
  for (const CheckpointFolder& folder : list_checkpoints(steps)) {
    if (folder.has_manifest) return folder.path;
  }
  return std::nullopt;
}

Location locate_checkpoint(const GatherOptions& options, const World& world) {
  if (const auto local = locate_on_nodes(options, world)) return *local;
  Location location;
  world.on_root([&] { location = locate_here(options); });
  location.folders.resize(world.max(std::ssize(location.folders)));
  for (fs::path& folder : location.folders) {
    folder = world.broadcast(folder);
    if (!world.any(fs::is_directory(folder))) {
      throw InputError("{} isn't a folder on {}; check --checkpoint", folder.string(),
                       world.size() == 1 ? "this node" : "any node of this job");
    }
  }
  location.file = world.broadcast(location.file);
  location.run_steps = world.broadcast(location.run_steps);
  location.run_length = world.max(location.run_length);
  return location;
}

Source open_source(const GatherOptions& options, const Location& location,
                   const std::shared_ptr<Files>& files) {
  Source source{.files = files};
  const std::string state_key = options.state_key.value_or("");
  Choice choice;
  files->serve([&] {
    check_folders_agree(*files, location.folders);
    choice = recognise(*files, location.file);
    if (choice.is_riata) return take_riata_checkpoint(source);
    source.side_files = read_side_files(*files, choice.subfolder);
    source.side_files.merge(read_side_files(*files, parent_of(choice.subfolder)));
    if (choice.plain_weights) {
      source.kind = files->name(*choice.plain_weights);
      source.catalog = list_weights(files, *choice.plain_weights, state_key);
    } else if (choice.format == Format::kHuggingFaceShards) {
      source.kind = "shards of HuggingFaceStorageWriter";
      source.catalog = list_hugging_face_shards(files, choice.subfolder);
    } else if (choice.format == Format::kDeepSpeed) {
      take_deepspeed_checkpoint(source, choice.subfolder);
    }
  });
  if (choice.is_riata && options.rename)
    throw InputError("Riata's own checkpoints have the model's names; leave --rename out");
  if (choice.is_riata) return source;
  if (source.kind.empty()) {
    source.kind = "PyTorch distributed checkpoint";
    source.catalog = list_dcp(files, choice.subfolder, state_key);
  }
  if (const auto& file = options.rename) {
    const auto texts = files->share([&] { return fs::exists(*file) ? read_file(*file) : ""; });
    const std::string rules = std::ranges::max(texts);
    if (rules.empty()) throw InputError("{} is missing or empty; check --rename", file->string());
    source.catalog = rename_tensors(source.catalog, rules, *file);
    source.has_own_names = true;
  }
  source.weights = source.catalog.tensors();
  for (const fs::path& folder : location.folders) {
    for (std::string& config : files->share([&] { return read_adapter_config_above(folder); })) {
      if (!config.empty()) source.side_files.emplace("adapter_config.json", std::move(config));
    }
  }
  return source;
}

std::string identify(const Source& source) {
  if (source.run) return source.run_id;
  Hasher hasher;
  hasher.add_text(fingerprint_weights(source.catalog));
  for (const CrcRecord& record : source.catalog.records()) hasher.add_number(record.crc);
  for (const auto& [name, content] : source.side_files) hasher.add_text(name).add_text(content);
  return to_hex(hasher.value());
}

}  // namespace riata
