#include "store/torch/dcp.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/log.h"
#include "base/random.h"
#include "store/byte_cursor.h"
#include "store/safetensors.h"
#include "store/torch/state_groups.h"
#include "store/torch/torch_file.h"

namespace riata {
namespace {

constexpr size_t kMaxKeyBytes = 4096;

// One rank's chunk of a tensor: a whole torch.save archive inside a .distcp file, or an entry of
// the safetensors data that ends it.
struct Chunk {
  size_t tensor = 0;
  Shape corner;
  uint64_t archive_offset = 0;
  uint64_t archive_size = 0;
  FileTensor stored;
  CrcRecord record;
};

struct Metadata {
  std::vector<SavedTensor> tensors;
  std::vector<Chunk> chunks;
};

std::string_view key_text(const PickleValue& value) {
  require(value.as_text().size() <= kMaxKeyBytes, "a name is longer than 4,096 bytes");
  return value.text;
}

std::vector<SavedTensor> read_tensors(const PickleValue& metadata) {
  std::map<std::string_view, const PickleValue*> paths;
  if (const PickleValue* planner = metadata.find("planner_data")) {
    for (const auto& [key, path] : planner->as_dict()) paths[key_text(*key)] = path;
  }
  std::vector<SavedTensor> tensors;
  for (const auto& [key, value] : metadata.at("state_dict_metadata").as_dict()) {
    if (value->text != "TensorStorageMetadata") continue;
    const std::string full(key_text(*key));
    SavedTensor tensor{full, "", full, value->at("size").as_shape()};
    if (const auto path = paths.find(full); path != paths.end()) {
      const PickleValue& last = (*path->second)[path->second->items.size() - 1];
      if (last.kind != PickleValue::Kind::kText) continue;  // In a list, so not a parameter.
      if (!last.text.empty() && full.ends_with("." + std::string(key_text(last)))) {
        tensor.name = last.text;
        tensor.group = full.substr(0, full.size() - tensor.name.size() - 1);
      }
    }
    if (!tensor.name.ends_with("_extra_state")) tensors.push_back(std::move(tensor));
  }
  return tensors;
}

Metadata read_metadata(Files& files, FileId file, const std::string& subfolder,
                       const std::string& state_key) {
  const std::string bytes = files.read_text(file, kMaxPickleBytes);
  const Pickle pickle(bytes);
  Metadata metadata{read_tensors(pickle.root())};
  const std::string group = choose_group(metadata.tensors, state_key, files.describe(file));
  std::erase_if(metadata.tensors, [&](const SavedTensor& tensor) { return tensor.group != group; });
  std::map<std::string_view, size_t> index_of;
  for (size_t i = 0; i < metadata.tensors.size(); ++i) index_of[metadata.tensors[i].key] = i;

  std::set<std::string> missing;
  for (const auto& [index, place] : pickle.root().at("storage_data").as_dict()) {
    const auto tensor = index_of.find(key_text(index->at("fqn")));
    if (tensor == index_of.end()) continue;
    const PickleValue* transforms = place->find("transform_descriptors");
    if (transforms != nullptr && !transforms->items.empty()) {
      throw InputError("{} was saved with the extension '{:.60}', which isn't supported",
                       files.describe(file), (*transforms)[0].text);
    }
    const std::string name = subfolder + std::string(key_text(place->at("relative_path")));
    if (const auto shard = files.find(name)) {
      metadata.chunks.push_back({tensor->second,
                                 index->at("offset").as_shape(),
                                 static_cast<uint64_t>(place->at("offset").as_integer()),
                                 static_cast<uint64_t>(place->at("length").as_integer()),
                                 {.file = *shard}});
    } else {
      missing.insert(name);
    }
  }
  if (missing.empty()) return metadata;
  throw InputError(
      "{} lacks {}; run on every node that took part in training, or give each node's copy after "
      "--checkpoint",
      files.describe(), abridge({missing.begin(), missing.end()}));
}

bool is_safetensors(Files& files, const Chunk& chunk) {
  const std::string start = files.read_text(chunk.stored.file, chunk.archive_offset, 9);
  return start.back() == '{' && !start.starts_with("PK\3\4");
}

// Parses each file's header once.
class SafetensorsChunks {
 public:
  FileTensor locate(Files& files, const Chunk& chunk, const std::string& key) {
    const auto [known, is_new] = files_.try_emplace(chunk.stored.file);
    if (is_new) {
      SafetensorsHeader header =
          read_safetensors_header(files, chunk.stored.file, chunk.archive_offset);
      for (const auto& [name, tensor] : header.tensors)
        known->second[{name, header.corners[name]}] = tensor;
    }
    const auto found = known->second.find({key, chunk.corner});
    require(found != known->second.end(), "it lacks a chunk that the metadata puts there");
    return found->second;
  }

 private:
  std::map<FileId, std::map<std::pair<std::string, Shape>, FileTensor>> files_;
};

// Looking inside a chunk takes several small reads, so the rank that has the file does it.
std::string describe_own_chunks(Files& files, const Metadata& metadata) {
  std::string out;
  SafetensorsChunks safetensors;
  for (size_t index = 0; index < metadata.chunks.size(); ++index) {
    const Chunk& chunk = metadata.chunks[index];
    if (!files.owns(chunk.stored.file)) continue;
    parse_file(files, chunk.stored.file, [&] {
      FileTensor stored;
      CrcRecord record;
      if (is_safetensors(files, chunk)) {
        stored = safetensors.locate(files, chunk, metadata.tensors[chunk.tensor].key);
      } else {
        TorchFile archive(files, chunk.stored.file, chunk.archive_offset, chunk.archive_size);
        stored = archive.locate(archive.root());
        if (!archive.records().empty()) record = archive.records().front();
      }
      for (const uint64_t number :
           {uint64_t{index}, record.offset, record.size, uint64_t{record.crc}, stored.offset,
            static_cast<uint64_t>(stored.dtype), uint64_t{stored.shape.size()}}) {
        append_number(out, number);
      }
      for (const int64_t size : stored.shape) append_number(out, size);
      for (const int64_t stride : stored.strides) append_number(out, stride);
    });
  }
  return out;
}

void take_descriptions(std::string_view descriptions, std::vector<Chunk>& chunks) {
  for (ByteCursor in(descriptions); !in.rest().empty();) {
    Chunk& chunk = chunks.at(in.number(8));
    FileTensor& stored = chunk.stored;
    chunk.record = {stored.file, in.number(8), in.number(8), static_cast<uint32_t>(in.number(8))};
    stored.offset = in.number(8);
    stored.dtype = static_cast<DType>(in.number(8));
    stored.shape = stored.strides = Shape(in.number(8));
    for (int64_t& size : stored.shape) size = static_cast<int64_t>(in.number(8));
    for (int64_t& stride : stored.strides) stride = static_cast<int64_t>(in.number(8));
  }
}

// The box's volume once each axis is stretched by a hash. Boxes that tile a tensor add up to its
// volume under any stretching, and boxes that overlap or leave a gap almost surely don't.
uint64_t hashed_volume(const Shape& corner, const Shape& shape) {
  uint64_t volume = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    volume *= random_key(axis, corner[axis] + shape[axis]) - random_key(axis, corner[axis]);
  }
  return volume;
}

Catalog assemble(const std::shared_ptr<Files>& files, const Metadata& metadata) {
  std::vector<std::vector<const Chunk*>> chunks_of(metadata.tensors.size());
  for (const Chunk& chunk : metadata.chunks) chunks_of[chunk.tensor].push_back(&chunk);

  Catalog catalog;
  for (size_t i = 0; i < metadata.tensors.size(); ++i) {
    const SavedTensor& saved = metadata.tensors[i];
    StoredTensor tensor{saved.name, saved.shape, DType::kF32, files};
    uint64_t volume = 0;
    for (const Chunk* chunk : chunks_of[i]) {
      if (tensor.pieces.empty()) tensor.dtype = chunk->stored.dtype;
      if (element_count(chunk->stored.shape) == 0) continue;
      require(chunk->stored.dtype == tensor.dtype, "the chunks of a tensor differ in type");
      tensor.pieces.push_back(place_box(chunk->stored, chunk->corner, saved.shape));
      volume += hashed_volume(chunk->corner, chunk->stored.shape);
      if (chunk->record.crc != 0) catalog.add_record(chunk->record);
    }
    catalog.add(std::move(tensor));
    if (volume != hashed_volume(Shape(saved.shape.size()), saved.shape)) {
      throw Malformed("the chunks of {} overlap", saved.name);
    }
  }
  return catalog;
}

// With no .metadata, a tensor is as large as its chunks reach.
void add_shard(Files& files, FileId file, Metadata& metadata,
               std::map<std::string, size_t>& index_of) {
  SafetensorsHeader header = read_safetensors_header(files, file);
  for (const auto& [name, stored] : header.tensors) {
    if (name.starts_with("optim")) continue;
    const auto [index, is_new] = index_of.emplace(name, metadata.tensors.size());
    if (is_new) metadata.tensors.push_back({name, "", name, stored.shape});
    Shape& whole = metadata.tensors[index->second].shape;
    const Shape& corner = header.corners[name];
    require(corner.size() == whole.size() && stored.shape.size() == whole.size(),
            "a chunk doesn't say where it lies in its tensor");
    for (size_t axis = 0; axis < whole.size() && element_count(stored.shape) > 0; ++axis) {
      whole[axis] = std::max(whole[axis], corner[axis] + stored.shape[axis]);
    }
    metadata.chunks.push_back({.tensor = index->second, .corner = corner, .stored = stored});
  }
}

}  // namespace

bool is_hugging_face_shard(std::string_view name) {
  return name.starts_with("shard-") && name.find("-model-") != std::string_view::npos &&
         name.ends_with(".safetensors");
}

Catalog list_hugging_face_shards(const std::shared_ptr<Files>& files,
                                 const std::string& subfolder) {
  Metadata metadata;
  std::map<std::string, size_t> index_of;
  std::set<std::string> ranks;
  for (FileId file = 0; file < files->count(); ++file) {
    if (!files->name(file).starts_with(subfolder)) continue;
    const std::string name = files->name(file).substr(subfolder.size());
    if (!is_hugging_face_shard(name)) continue;
    ranks.insert(name.substr(0, name.find("-model-")));
    parse_file(*files, file, [&] { add_shard(*files, file, metadata, index_of); });
  }
  for (size_t rank = 1; rank <= ranks.size(); ++rank) {
    if (ranks.contains(fmt::format("shard-{:05}", rank))) continue;
    throw InputError("{} lacks the files of shard-{:05}; give each node's copy after --checkpoint",
                     files->describe(), rank);
  }
  log::info("found the shards of {} ranks; this format doesn't record how many there were",
            ranks.size());
  return assemble(files, metadata);
}

Catalog list_dcp(const std::shared_ptr<Files>& files, const std::string& subfolder,
                 const std::string& state_key) {
  const auto file = files->find(subfolder + ".metadata");
  if (!file && files->find(subfolder + "__0.metadata")) {
    throw InputError("{} was saved with use_collectives=False, which isn't supported",
                     files->describe());
  }
  if (!file) {
    throw InputError(
        "{} has .distcp files but no {}.metadata; only rank 0's node has that hidden file, and "
        "`cp *` leaves it behind, so copy it too, or include that node",
        files->describe(), subfolder);
  }
  Metadata metadata;
  const auto descriptions = files->share([&] {
    metadata = parse_file(*files, *file,
                          [&] { return read_metadata(*files, *file, subfolder, state_key); });
    return describe_own_chunks(*files, metadata);
  });
  for (const std::string& from_rank : descriptions) take_descriptions(from_rank, metadata.chunks);
  return parse_file(*files, *file, [&] { return assemble(files, metadata); });
}

}  // namespace riata
