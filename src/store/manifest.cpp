#include "store/manifest.h"

#include <algorithm>
#include <charconv>

#include "base/hash.h"
#include "store/json_file.h"

namespace riata {
namespace {

constexpr std::string_view kFormat = "riata-checkpoint";
constexpr int64_t kVersion = 1;
constexpr uint64_t kMaxManifestBytes = 256 << 20;
constexpr uint64_t kMaxSideFileBytes = 256 << 20;

// A piece is an array, since a large run has hundreds of thousands.
enum PieceField : uint8_t { kFile, kOffset, kFirst, kCount, kXxh3 };

std::string weight_key(const std::string& name) { return std::string(kWeightsPrefix) + name; }

void add_pieces(Json& tensors, const std::string& name, const Json& part) {
  Json& tensor = tensors[name];
  if (tensor.is_null()) {
    tensor = part;
    return;
  }
  if (tensor["shape"] != part["shape"] || tensor["dtype"] != part["dtype"]) {
    throw Error("the slices of {} disagree about its shape or type", name);
  }
  for (const Json& piece : part["pieces"]) tensor["pieces"].push_back(piece);
}

void sort_and_check_pieces(const std::string& name, Json& tensor) {
  auto& pieces = tensor["pieces"].get_ref<Json::array_t&>();
  std::ranges::sort(pieces, {}, [](const Json& piece) { return piece[kFirst].get<int64_t>(); });
  int64_t covered = 0;
  bool tiled = true;
  for (const Json& piece : pieces) {
    tiled = tiled && piece[kFirst] == covered;
    covered += piece[kCount].get<int64_t>();
  }
  if (!tiled || covered != element_count(json_shape(tensor["shape"]))) {
    throw Error("the slices of {} don't cover it exactly once", name);
  }
}

Json describe_base(const CheckpointInfo& info, const Json& tensors) {
  if (!info.base) return nullptr;
  std::vector<std::string> passed = info.base->tensors;
  std::erase_if(passed, [&](const std::string& name) {
    return tensors.contains(weight_key(name)) || info.aliases.contains(name);
  });
  return {{"name", info.base->name},
          {"folder", info.base->folder.string()},
          {"fingerprint", info.base->fingerprint},
          {"passed_through", passed}};
}

uint64_t json_hash(const Json& value) {
  const auto& text = value.get_ref<const std::string&>();
  uint64_t hash = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), hash, 16);
  require(text.size() == 16 && result.ptr == text.data() + 16, "a checksum isn't 16 hex digits");
  return hash;
}

Json read_sealed(Files& files, FileId file) {
  const std::string text = files.read_text(file, kMaxManifestBytes);
  Json manifest = parse_json(text, files.describe(file));
  require(manifest.value("format", "") == kFormat, "it isn't a Riata checkpoint's manifest");
  require(text == seal_manifest(std::string_view(text).substr(text.find('\n') + 1)),
          "it fails its checksum");
  if (json_count(manifest.at("version")) > kVersion) {
    throw InputError("{} is of version {}, from a later Riata; use that release or a newer one",
                     files.describe(file), json_count(manifest.at("version")));
  }
  return manifest;
}

void check_files_are_whole(const Files& files, const Json& listed) {
  std::vector<std::string> faults;
  for (const auto& [name, entry] : json_object(listed)) {
    const auto file = files.find(name);
    const auto size = static_cast<uint64_t>(json_count(entry.at("size")));
    if (!file) {
      faults.push_back(name + " is missing");
    } else if (files.size(*file) != size) {
      faults.push_back(fmt::format("{} has {} bytes instead of {}", name, files.size(*file), size));
    }
  }
  if (faults.empty()) return;
  throw InputError("the checkpoint {} isn't whole: {}; restore the files, or use an earlier one",
                   files.describe(), abridge(faults));
}

SideFiles read_checked_side_files(Files& files, const Json& listed) {
  SideFiles contents;
  for (const auto& [name, entry] : json_object(listed)) {
    if (!entry.contains("xxh3")) continue;
    const FileId file = *files.find(name);
    contents[name] = files.read_text(file, kMaxSideFileBytes);
    if (hash_text(contents[name]) != json_hash(entry["xxh3"])) {
      throw InputError("{} fails its checksum; restore it, or use an earlier checkpoint",
                       files.describe(file));
    }
  }
  return contents;
}

StoredTensor read_tensor(const std::shared_ptr<Files>& files, const std::string& name,
                         const Json& entry) {
  StoredTensor tensor{name, json_shape(entry.at("shape")), json_dtype(entry.at("dtype")), files};
  for (const Json& piece : entry.at("pieces")) {
    const auto file = files->find(piece.at(kFile).get_ref<const std::string&>());
    require(file.has_value(), "a piece is in a file that isn't part of the checkpoint");
    tensor.pieces.push_back({.file = *file,
                             .offset = static_cast<uint64_t>(json_count(piece.at(kOffset))),
                             .first = json_count(piece.at(kFirst)),
                             .count = json_count(piece.at(kCount)),
                             .xxh3 = json_hash(piece.at(kXxh3))});
  }
  return tensor;
}

CheckpointInfo read_info(const Json& manifest) {
  CheckpointInfo info{.step = json_count(manifest.at("step")),
                      .finished = manifest.at("finished").get<bool>(),
                      .state = manifest.at("state").dump()};
  if (const Json& base = manifest.at("base_model"); !base.is_null()) {
    info.base = {base.at("name").get<std::string>(), base.at("folder").get<std::string>(),
                 base.at("fingerprint").get<std::string>(),
                 base.at("passed_through").get<std::vector<std::string>>()};
  }
  for (const auto& [name, dtype] : json_object(manifest.at("export_dtypes"))) {
    info.export_dtypes[name] = json_dtype(dtype);
  }
  manifest.at("aliases").get_to(info.aliases);
  return info;
}

}  // namespace

std::string describe_shard(const std::string& file_name, uint64_t file_size,
                           std::span<const WrittenPiece> pieces) {
  Json tensors = Json::object();
  for (const auto& [slice, offset, xxh3] : pieces) {
    Json list = Json::array();
    if (slice.count > 0)
      list.push_back({file_name, offset, slice.first, slice.count, to_hex(xxh3)});
    add_pieces(tensors, slice.tensor,
               {{"dtype", name_of(slice.dtype)}, {"shape", slice.shape}, {"pieces", list}});
  }
  return Json{{"file", file_name}, {"size", file_size}, {"tensors", tensors}}.dump();
}

std::string make_manifest(const std::vector<std::string>& shards, const CheckpointInfo& info,
                          const SideFiles& side_files) {
  Json files = Json::object();
  Json tensors = Json::object();
  for (const std::string& text : shards) {
    const Json shard = Json::parse(text);
    files[shard["file"].get<std::string>()] = {{"size", shard["size"]}};
    for (const auto& [name, part] : json_object(shard["tensors"])) add_pieces(tensors, name, part);
  }
  for (const auto& item : tensors.items()) sort_and_check_pieces(item.key(), item.value());
  for (const auto& [name, content] : side_files) {
    files[name] = {{"size", content.size()}, {"xxh3", to_hex(hash_text(content))}};
  }
  for (const auto& [alias, weight] : info.aliases) {
    if (!tensors.contains(weight_key(weight))) throw Error("the alias {} has no weight", alias);
  }
  Json export_dtypes = Json::object();
  for (const auto& [name, dtype] : info.export_dtypes) export_dtypes[name] = name_of(dtype);

  std::string body;
  const auto add_line = [&body](std::string_view key, const Json& value) {
    body += fmt::format("{}\"{}\": {}", body.empty() ? "" : ",\n", key, dump_json(value, -1));
  };
  add_line("format", kFormat);
  add_line("version", kVersion);
  add_line("step", info.step);
  add_line("finished", info.finished);
  add_line("state", Json::parse(info.state));
  add_line("base_model", describe_base(info, tensors));
  add_line("aliases", info.aliases);
  add_line("export_dtypes", export_dtypes);
  add_line("files", files);
  add_line("tensors", tensors);
  return seal_manifest(body + "}\n");
}

std::string seal_manifest(std::string_view body) {
  return fmt::format("{{\"checksum\": \"{}\",\n{}", to_hex(hash_text(body)), body);
}

Checkpoint open_checkpoint(const std::shared_ptr<Files>& files) {
  const auto file = files->find(kManifestName);
  if (!file) {
    throw InputError("{} has no {}, so its save never ended; use an earlier checkpoint",
                     files->describe(), kManifestName);
  }
  return parse_json_file(*files, *file, [&] {
    const Json manifest = read_sealed(*files, *file);
    check_files_are_whole(*files, manifest.at("files"));
    Checkpoint checkpoint{.info = read_info(manifest),
                          .id = manifest.at("checksum").get<std::string>(),
                          .side_files = read_checked_side_files(*files, manifest.at("files"))};
    for (const auto& [name, entry] : json_object(manifest.at("tensors"))) {
      checkpoint.catalog.add(read_tensor(files, name, entry));
    }
    return checkpoint;
  });
}

}  // namespace riata
