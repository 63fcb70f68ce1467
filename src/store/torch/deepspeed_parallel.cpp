// Checkpoints of DeepSpeed's expert and pipeline parallelism. The weights lie whole in a file for
// each expert or layer, and ZeRO's optimiser files say where in them each fp32 master lies.

#include <algorithm>
#include <map>
#include <regex>

#include "base/log.h"
#include "store/malformed.h"
#include "store/reader.h"
#include "store/torch/deepspeed.h"
#include "store/torch/torch_file.h"

namespace riata {
namespace {

constexpr int64_t kMaxFiles = 1'000'000;
constexpr std::string_view kExpertsModule = ".deepspeed_experts.";

// Whether `weight` is `master`, rounded, as far as both its ends tell.
bool is_rounded_from(const StoredTensor& weight, const StoredTensor& master) {
  if (weight.count() != master.count() || !is_convertible(weight.dtype)) return false;
  const int64_t count = std::min<int64_t>(weight.count(), 4096);
  PieceReader reader;
  const auto sample = [&](const StoredTensor& tensor, int64_t first) {
    std::vector<std::byte> bytes(count * size_of(weight.dtype));
    reader.read(tensor, first, count, weight.dtype, bytes.data());
    return bytes;
  };
  const int64_t last = weight.count() - count;
  return sample(weight, 0) == sample(master, 0) && sample(weight, last) == sample(master, last);
}

class ParallelLister {
 public:
  ParallelLister(std::shared_ptr<Files> files, std::string subfolder,
                 const std::vector<std::string>& names)
      : files_(std::move(files)), subfolder_(std::move(subfolder)), names_(names) {}

  DeepSpeedModel list() {
    int64_t stages = 1;
    int64_t ranks = 1;
    bool has_masters = false;
    read(state_file(0), [&](TorchFile& saved) {
      const PickleValue& root = saved.root();
      if (root.find("ds_autoep_layers") != nullptr)
        throw Unsupported("it was saved with DeepSpeed's AutoEP, and only its MoE layers are read");
      stages = root.at("mp_world_size").as_integer();
      ranks = root.at("dp_world_size").as_integer();
      require(stages > 0 && ranks > 0 && ranks <= kMaxFiles / stages,
              "it claims an impossible number of ranks");
      has_masters = root.find("param_shapes") != nullptr;
      if (const PickleValue* module = root.find("module")) {
        if (stages > 1) refuse_tensor_parallelism();
        add_weights(saved, *module, "");
      }
      if (const PickleValue* counts = root.find("num_experts")) experts_ = counts->as_shape();
    });
    // A stage's own file shows that its node is here.
    for (int64_t stage = 1; stage < stages; ++stage) read(state_file(stage), [](TorchFile&) {});
    add_layers();
    add_experts();
    const auto is_of_optimizer = [](const std::string& name) {
      return name.find("zero_pp_rank_") != name.npos;
    };
    if (has_masters && std::ranges::none_of(names_, is_of_optimizer)) {
      log::loss("{} has no optimiser files, so the weights aren't the fp32 masters",
                files_->describe());
    } else if (has_masters) {
      for (int64_t stage = 0; stage < stages; ++stage) use_masters(stage, ranks);
    }
    for (auto& [name, tensor] : weights_) model_.catalog.add(std::move(tensor));
    model_.has_own_names = true;
    return std::move(model_);
  }

 private:
  static std::string state_file(int64_t stage) {
    return fmt::format("mp_rank_{:02}_model_states.pt", stage);
  }

  [[noreturn]] void refuse_tensor_parallelism() const {
    throw InputError("{} was saved with tensor parallelism, which isn't supported",
                     files_->describe());
  }

  void read(const std::string& name, const std::function<void(TorchFile&)>& use) {
    const auto file = files_->find(subfolder_ + name);
    if (!file) refuse_missing_deepspeed_files(*files_, {subfolder_ + name});
    parse_file(*files_, *file, [&] {
      TorchFile saved(*files_, *file);
      use(saved);
      for (const CrcRecord& record : saved.records()) model_.catalog.add_record(record);
    });
  }

  void add_weights(TorchFile& saved, const PickleValue& state, const std::string& prefix) {
    for (const auto& [key, value] : state.as_dict()) {
      if (!TorchFile::is_tensor(*value)) continue;
      const std::string name = prefix + std::string(key->as_text());
      weights_[name] = whole_tensor(name, saved.locate(*value), files_);
    }
  }

  // As PipelineModule names them: by the layer's number.
  void add_layers() {
    static const std::regex layer_file(R"(layer_(\d{1,6})(?:-model_(\d{1,6}))?-model_states\.pt)");
    for (const std::string& name : names_) {
      std::smatch parts;
      if (!std::regex_match(name, parts, layer_file)) continue;
      if (parts[2].matched && std::stoi(parts[2]) > 0) refuse_tensor_parallelism();
      read(name, [&](TorchFile& saved) {
        add_weights(saved, saved.root(), fmt::format("{}.", std::stoi(parts[1])));
      });
    }
  }

  void add_experts() {
    for (size_t layer = 0; layer < experts_.size(); ++layer) {
      for (int64_t expert = 0; expert < experts_[layer]; ++expert) {
        read(fmt::format("layer_{}_expert_{}_mp_rank_00_model_states.pt", layer, expert),
             [&](TorchFile& saved) {
               add_weights(saved, saved.root(), "");
               for (const auto& [key, value] : saved.root().as_dict()) {
                 const std::string_view name = key->as_text();
                 experts_by_module_[std::string(name.substr(0, name.find(kExpertsModule)))] =
                     experts_[layer];
               }
             });
      }
    }
  }

  // A rank numbers its own experts from 0. Neighbouring ranks have different ones.
  [[nodiscard]] std::string global_name(std::string name, int64_t rank, int64_t owners) const {
    const size_t at = name.find(kExpertsModule);
    const auto experts = experts_by_module_.find(name.substr(0, at));
    if (at == name.npos || experts == experts_by_module_.end()) return name;
    const size_t start = at + kExpertsModule.size();
    const int64_t local = std::strtoll(name.substr(start, 6).c_str(), nullptr, 10);
    return name.replace(start, name.find('.', start) - start,
                        std::to_string(rank % owners * (experts->second / owners) + local));
  }

  void add_fragments(TorchFile& saved, int64_t rank, int64_t ranks,
                     std::map<std::string, StoredTensor>& masters) {
    const PickleValue& optimizer = saved.root().at("optimizer_state_dict");
    const auto groups = optimizer.at("param_slice_mappings").as_sequence();
    for (size_t group = 0; group < groups.size(); ++group) {
      const FileTensor flat = saved.locate(optimizer.at("single_partition_of_fp32_groups")[group]);
      const int64_t copies = optimizer.at("partition_count")[group].as_integer();
      require(copies > 0 && ranks % copies == 0, "it is from a run with another rank count");
      for (const auto& [key, address] : groups[group]->as_dict()) {
        const int64_t start = address->at("start").as_integer();
        const int64_t count = address->at("numel").as_integer();
        require(start >= 0 && count >= 0 && count <= element_count(flat.shape) - start,
                "a fragment lies outside its partition");
        const std::string name = global_name(std::string(key->as_text()), rank, ranks / copies);
        StoredTensor& master =
            masters.try_emplace(name, name, Shape{0}, flat.dtype, files_).first->second;
        if (count == 0) continue;
        master.pieces.push_back(
            {flat.file, flat.offset + start * size_of(flat.dtype), master.shape[0], count});
        master.shape[0] += count;
      }
    }
  }

  void use_masters(int64_t stage, int64_t ranks) {
    const bool bf16 =
        std::ranges::any_of(names_, [](const auto& name) { return name.starts_with("bf16_"); });
    std::map<std::string, StoredTensor> masters;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      read(fmt::format("{}zero_pp_rank_{}_mp_rank_{:02}_optim_states.pt", bf16 ? "bf16_" : "", rank,
                       stage),
           [&](TorchFile& saved) { add_fragments(saved, rank, ranks, masters); });
    }
    for (const auto& [name, master] : masters) {
      // Nothing says which layers a tied module stands in, but for their values.
      const bool is_tied = name.starts_with("tied_modules.");
      const std::string end = is_tied ? name.substr(name.find('.', name.find('.') + 1) + 1) : "";
      bool is_used = false;
      const auto use = [&](StoredTensor& weight) {
        if (!is_rounded_from(weight, master)) return;
        weight.dtype = master.dtype;
        weight.pieces = master.pieces;
        is_used = true;
      };
      if (const auto weight = weights_.find(name); weight != weights_.end()) use(weight->second);
      for (auto other = weights_.begin(); is_tied && other != weights_.end(); ++other) {
        if (other->first.ends_with("." + end)) use(other->second);
      }
      if (is_used) continue;
      throw InputError(
          "{} has an fp32 master of {} that matches no saved weight; copy any layer file that is "
          "missing, or gather a copy without the optimiser files",
          files_->describe(), name);
    }
  }

  std::shared_ptr<Files> files_;
  std::string subfolder_;
  const std::vector<std::string>& names_;
  std::vector<int64_t> experts_;  // of each layer that has some
  std::map<std::string, int64_t> experts_by_module_;
  std::map<std::string, StoredTensor> weights_;
  DeepSpeedModel model_;
};

}  // namespace

DeepSpeedModel list_deepspeed_parallel(const std::shared_ptr<Files>& files,
                                       const std::string& subfolder,
                                       const std::vector<std::string>& names) {
  return ParallelLister(files, subfolder, names).list();
}

}  // namespace riata
