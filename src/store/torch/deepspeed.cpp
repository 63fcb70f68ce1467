#include "store/torch/deepspeed.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "store/malformed.h"
#include "store/torch/torch_file.h"

namespace riata {
namespace {

constexpr int64_t kMaxRanks = 100'000;
constexpr std::string_view kOptimizerSuffix = "_optim_states.pt";

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Flat tensors laid end to end, from which parameters are cut in turn.
class FlatRun {
 public:
  void append(const FileTensor& flat) {
    Piece piece = place_box(flat, Shape(flat.shape.size()), flat.shape);
    if (piece.count == 0) return;
    require(piece.axes.empty(), "a flat partition isn't contiguous");
    require(parts_.empty() || flat.dtype == dtype_, "the partitions differ in type");
    dtype_ = flat.dtype;
    left_ += piece.count;
    parts_.push_back(std::move(piece));
  }

  [[nodiscard]] int64_t left() const { return left_; }

  // Makes the next `count` elements those of `tensor` from `first` on.
  void give(int64_t count, StoredTensor& tensor, int64_t first) {
    if (count == 0) return;
    require(tensor.pieces.empty() || tensor.dtype == dtype_, "the partitions differ in type");
    tensor.dtype = dtype_;
    advance(count, [&](Piece piece) {
      piece.first = first;
      first += piece.count;
      tensor.pieces.push_back(std::move(piece));
    });
  }

  void skip(int64_t count) {
    advance(count, [](const Piece&) {});
  }

 private:
  void advance(int64_t count, const std::function<void(Piece)>& visit) {
    require(count >= 0 && count <= left_,
            "the partitions are too short for the parameters (as after offloading to NVMe)");
    left_ -= count;
    while (count > 0) {
      Piece& part = parts_[next_];
      const int64_t taken = std::min(count, part.count);
      visit({.file = part.file, .offset = part.offset, .count = taken});
      part.offset += taken * size_of(dtype_);
      part.count -= taken;
      count -= taken;
      if (part.count == 0) ++next_;
    }
  }

  std::vector<Piece> parts_;
  size_t next_ = 0;
  int64_t left_ = 0;
  DType dtype_ = DType::kF32;
};

// Stage 3 gives each rank ceil(n / ranks) elements of every parameter, and pads the last ones.
void cut_from_each_rank(std::vector<FlatRun>& ranks, StoredTensor& tensor) {
  const int64_t share = (tensor.count() + std::ssize(ranks) - 1) / std::ssize(ranks);
  int64_t first = 0;
  for (FlatRun& rank : ranks) {
    const int64_t count = std::min(share, tensor.count() - first);
    rank.give(count, tensor, first);
    rank.skip(share - count);
    first += count;
  }
}

class Lister {
 public:
  Lister(std::shared_ptr<Files> files, std::string subfolder)
      : files_(std::move(files)), subfolder_(std::move(subfolder)) {
    for (FileId file = 0; file < files_->count(); ++file) {
      const std::string& name = files_->name(file);
      if (!name.starts_with(subfolder_) || name.find('/', subfolder_.size()) != name.npos) continue;
      if (name.ends_with("_states.pt")) names_.push_back(name.substr(subfolder_.size()));
    }
  }

  DeepSpeedModel list() {
    if (any_name([](auto name) { return name.starts_with("layer_") || contains(name, "expp_"); }))
      return list_deepspeed_parallel(files_, subfolder_, names_);
    refuse_model_parallelism();
    stage3_ = any_name([](std::string_view name) {
      return name.starts_with("zero_pp_rank_") && name.ends_with("_model_states.pt");
    });
    const FileId file = find_all(1, [&](int64_t rank) { return model_file(rank); }).front();
    parse_file(*files_, file, [&] {
      TorchFile states(*files_, file);
      if (const auto* size = states.root().find("mp_world_size"); size && size->integer > 1) {
        refuse("tensor");
      }
      if (states.root().find("ds_autoep_layers") != nullptr) refuse("AutoEP");
      if (states.root().find("param_shapes") != nullptr) {
        add_zero_model(states);
      } else {  // Without ZeRO, the model is whole in this file.
        add_from_module(states,
                        [](std::string_view name) { return !name.ends_with("_extra_state"); });
      }
      keep_records(states);
    });
    return std::move(model_);
  }

 private:
  bool any_name(const std::function<bool(std::string_view)>& test) const {
    return std::ranges::any_of(names_, test);
  }

  [[noreturn]] void refuse(std::string_view kind) const {
    throw InputError("{} was saved with DeepSpeed's {} parallelism, which isn't supported",
                     files_->describe(), kind);
  }

  void refuse_model_parallelism() const {
    if (any_name([](auto name) { return contains(name, "expert_"); }))
      refuse("early form of expert");
    if (any_name([](auto name) {
          return contains(name, "mp_rank_") && !contains(name, "mp_rank_00_");
        })) {
      refuse("tensor");
    }
  }

  [[nodiscard]] std::string model_file(int64_t rank) const {
    return (stage3_ ? fmt::format("zero_pp_rank_{}_", rank) : "") + "mp_rank_00_model_states.pt";
  }

  [[nodiscard]] std::string optimizer_file(int64_t rank) const {
    const bool bf16 = any_name([](auto name) { return name.starts_with("bf16_"); });
    return fmt::format("{}zero_pp_rank_{}_mp_rank_00{}", bf16 ? "bf16_" : "", rank,
                       kOptimizerSuffix);
  }

  std::vector<FileId> find_all(int64_t ranks,
                               const std::function<std::string(int64_t)>& name_of_rank) const {
    require(ranks > 0 && ranks <= kMaxRanks, "it claims an impossible number of ranks");
    std::vector<FileId> found;
    std::vector<std::string> missing;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const std::string name = subfolder_ + name_of_rank(rank);
      if (const auto file = files_->find(name)) {
        found.push_back(*file);
      } else {
        missing.push_back(name);
      }
    }
    if (missing.empty()) return found;
    refuse_missing_deepspeed_files(*files_, missing);
  }

  void keep_records(const TorchFile& saved) {
    for (const CrcRecord& record : saved.records()) model_.catalog.add_record(record);
  }

  void read_file(FileId file, const std::function<void(TorchFile&)>& read) {
    parse_file(*files_, file, [&] {
      TorchFile saved(*files_, file);
      read(saved);
      keep_records(saved);
    });
  }

  [[nodiscard]] StoredTensor empty_tensor(const PickleValue::Entry& name_and_shape) const {
    return {std::string(name_and_shape.first->as_text()), name_and_shape.second->as_shape(),
            DType::kF32, files_};
  }

  void add_from_module(TorchFile& states, const std::function<bool(std::string_view)>& wanted) {
    for (const auto& [name, value] : states.root().at("module").as_dict()) {
      if (!wanted(name->as_text())) continue;
      model_.catalog.add(whole_tensor(std::string(name->text), states.locate(*value), files_));
    }
  }

  void add_zero_model(TorchFile& states) {
    const PickleValue& root = states.root();
    std::set<std::string_view> buffers;
    for (const PickleValue* name : root.at("buffer_names").items) buffers.insert(name->as_text());
    add_from_module(states, [&](std::string_view name) { return buffers.contains(name); });
    for (const StoredTensor& buffer : model_.catalog.tensors())
      model_.buffers.push_back(buffer.name);

    read_partitions(root.at("dp_world_size").as_integer());
    add_frozen(states);
    if (stage3_) {
      add_stage3(root.at("param_shapes"));
    } else {
      add_stage2(root.at("param_shapes"));
    }
    const PickleValue* shared = root.find("shared_params");
    if (shared == nullptr) return;
    for (const auto& [alias, name] : shared->as_dict()) {
      const StoredTensor* found = model_.catalog.find(name->as_text());
      if (found == nullptr || model_.catalog.find(alias->as_text()) != nullptr) continue;
      StoredTensor tied = *found;
      tied.name = alias->text;
      model_.catalog.add(std::move(tied));
    }
  }

  static int64_t partition_count(const PickleValue& optimizer) {
    const PickleValue& count = optimizer.at("partition_count");
    return count.items.empty() ? count.as_integer() : count[0].as_integer();
  }

  void read_partitions(int64_t ranks) {
    // Weights may be partitioned over fewer ranks than trained, and repeated on the others.
    if (const auto first = files_->find(subfolder_ + optimizer_file(0))) {
      read_file(*first, [&](const TorchFile& saved) {
        const PickleValue& optimizer = saved.root().at("optimizer_state_dict");
        ranks = partition_count(optimizer);
        const PickleValue* paddings = optimizer.find("param_alignment_paddings");
        if (paddings == nullptr) return;
        for (const PickleValue* group : paddings->as_sequence()) {
          for (const PickleValue* padding : group->items)
            paddings_.push_back(padding->as_integer());
          require(paddings_.size() <= files_->size(*first), "it lists too many paddings");
        }
      });
    }
    for (const FileId file : find_all(ranks, [&](int64_t rank) { return optimizer_file(rank); })) {
      read_file(file, [&](TorchFile& saved) {
        const PickleValue& optimizer = saved.root().at("optimizer_state_dict");
        require(partition_count(optimizer) == ranks, "it is from a run with another rank count");
        const PickleValue& groups =
            optimizer.at(stage3_ ? "fp32_flat_groups" : "single_partition_of_fp32_groups");
        std::vector<FileTensor>& flats = partitions_.emplace_back();
        for (const PickleValue* group : groups.as_sequence()) flats.push_back(saved.locate(*group));
      });
    }
  }

  // Each parameter group is flattened, then split among the ranks.
  void add_stage2(const PickleValue& groups) {
    size_t parameter = 0;
    for (size_t group = 0; group < groups.as_sequence().size(); ++group) {
      FlatRun run;
      for (const std::vector<FileTensor>& rank : partitions_) {
        require(rank.size() == groups.items.size(), "the ranks differ in their parameter groups");
        run.append(rank[group]);
      }
      for (const PickleValue::Entry& entry : groups[group].as_dict()) {
        StoredTensor tensor = empty_tensor(entry);
        run.give(tensor.count(), tensor, 0);
        if (parameter < paddings_.size()) run.skip(std::min(paddings_[parameter++], run.left()));
        model_.catalog.add(std::move(tensor));
      }
      require(run.left() < 2 * std::ssize(partitions_), "the partitions outgrow the parameters");
    }
  }

  void add_stage3(const PickleValue& groups) {
    std::vector<FlatRun> ranks(partitions_.size());
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      for (const FileTensor& flat : partitions_[rank]) ranks[rank].append(flat);
    }
    for (const PickleValue* group : groups.as_sequence()) {
      for (const PickleValue::Entry& entry : group->as_dict()) {
        StoredTensor tensor = empty_tensor(entry);
        cut_from_each_rank(ranks, tensor);
        model_.catalog.add(std::move(tensor));
      }
    }
    require(std::ranges::all_of(ranks, [](const FlatRun& rank) { return rank.left() == 0; }),
            "the partitions outgrow the parameters");
  }

  void add_frozen(TorchFile& states) {
    const PickleValue* shapes = states.root().find("frozen_param_shapes");
    if (shapes == nullptr || shapes->items.empty()) return;
    if (!stage3_) {
      for (const auto& [name, value] : states.root().at("frozen_param_fragments").as_dict()) {
        model_.catalog.add(
            whole_tensor(std::string(name->as_text()), states.locate(*value), files_));
      }
      return;
    }
    std::map<std::string, std::vector<FlatRun>> fragments;
    const int64_t ranks = std::ssize(partitions_);
    for (const FileId file : find_all(ranks, [&](int64_t rank) { return model_file(rank); })) {
      read_file(file, [&](TorchFile& saved) {
        for (const auto& [name, value] : saved.root().at("frozen_param_fragments").as_dict()) {
          fragments[std::string(name->as_text())].emplace_back().append(saved.locate(*value));
        }
      });
    }
    for (const PickleValue::Entry& entry : shapes->as_dict()) {
      StoredTensor tensor = empty_tensor(entry);
      require(std::ssize(fragments[tensor.name]) == ranks, "a rank lacks a frozen parameter");
      cut_from_each_rank(fragments[tensor.name], tensor);
      model_.catalog.add(std::move(tensor));
    }
  }

  std::shared_ptr<Files> files_;
  std::string subfolder_;
  std::vector<std::string> names_;
  bool stage3_ = false;
  std::vector<std::vector<FileTensor>> partitions_;  // By rank, then by group.
  std::vector<int64_t> paddings_;                    // After each parameter, in stages 1 and 2.
  DeepSpeedModel model_;
};

}  // namespace

void refuse_missing_deepspeed_files(const Files& files, const std::vector<std::string>& names) {
  throw InputError(
      "{} lacks {}; run on every node that took part in training, or give each node's copy "
      "after --checkpoint",
      files.describe(), abridge(names));
}

DeepSpeedModel list_deepspeed(const std::shared_ptr<Files>& files, const std::string& subfolder) {
  return Lister(files, subfolder).list();
}

}  // namespace riata
