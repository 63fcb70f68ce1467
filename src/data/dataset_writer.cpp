#include "data/dataset_writer.h"

#include <chrono>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>

#include "base/hash.h"
#include "base/random.h"
#include "data/h5.h"
#include "data/input_files.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

// An example, or with --concatenate the part of a block that one rank holds.
struct Fragment {
  Split split = Split::kTrain;
  ExampleSize size;
  int64_t example_length = 0;
  bool opens = true;
  bool closes = true;
};

// How many elements of an array the lower ranks hold, and all ranks.
struct Place {
  int64_t first = 0;
  int64_t total = 0;
};

Place place_of(int64_t own, const World& world) {
  const std::vector<int64_t> all = world.all_gather(own);
  return {std::accumulate(all.begin(), all.begin() + world.rank(), int64_t{0}),
          std::accumulate(all.begin(), all.end(), int64_t{0})};
}

// Goes through a spool's examples, telling each one's split. Constructed by all ranks together.
class Fragments {
 public:
  Fragments(Spool& spool, Split split, const DatasetPlan& plan, const World& world)
      : spool_(spool),
        split_(split),
        wrapping_(std::ssize(plan.block_prefix) + std::ssize(plan.block_suffix)),
        is_stream_(plan.block_width > 0),
        place_(place_of(is_stream_ ? spool.tokens : spool.examples, world)),
        blocks_{place_.total, is_stream_ ? plan.block_width : 1},
        held_out_{.total = blocks_.count(), .seed = plan.seed} {
    if (split != Split::kTrain || plan.eval_fraction == 0) return;
    if (held_out_.total < 2) {
      throw InputError(
          "--eval-fraction needs at least 2 examples, and there is {}; give more text, "
          "or a smaller --max-length",
          held_out_.total);
    }
    const int64_t nearest = std::llround(plan.eval_fraction * static_cast<double>(held_out_.total));
    held_out_.count = std::clamp<int64_t>(nearest, 1, held_out_.total - 1);
  }

  [[nodiscard]] ScratchFile& contents() const { return spool_.contents; }

  template <typename Use>
  void for_each(Use use) const {
    spool_.sizes.rewind();
    for (int64_t i = 0; i < spool_.examples; ++i) {
      ExampleSize size;
      spool_.sizes.read(std::span(&size, 1));
      use(Fragment{split_of(place_.first + i), size, size.tokens});
    }
    if (!is_stream_) return;
    const int64_t own_end = place_.first + spool_.tokens;
    for (int64_t at = place_.first, block = at / blocks_.width; at < own_end; ++block) {
      const int64_t begin = blocks_.begin(block);
      const int64_t end = blocks_.begin(block + 1);
      const int64_t count = std::min(end, own_end) - at;
      if (count == 0) continue;
      use(Fragment{split_of(block),
                   {static_cast<uint32_t>(count)},
                   end - begin + wrapping_,
                   at == begin,
                   at + count == end});
      at += count;
    }
  }

 private:
  [[nodiscard]] Split split_of(int64_t example) const {
    return held_out_.contains(example) ? Split::kEval : split_;
  }

  Spool& spool_;
  Split split_;
  int64_t wrapping_;
  bool is_stream_;
  Place place_;
  Blocks blocks_;
  HeldOut held_out_;
};

// One array of the file, and this rank's place in it. Each rank writes its own stretch, alone.
template <typename T>
class ArrayWriter {
 public:
  // Collective.
  ArrayWriter(const h5::Handle& group, const char* name, hid_t type, Place place)
      : name_(name),
        type_(type),
        next_(place.first),
        space_(make_space(place.total)),
        data_(H5Dcreate2(group.get(), name, type, space_.get(), H5P_DEFAULT, unfilled().get(),
                         H5P_DEFAULT),
              H5Dclose, name) {}

  // Room for `count` more elements, to be filled before the next call.
  std::span<T> extend(size_t count) {
    if (buffer_.size() * sizeof(T) >= kBufferBytes) flush();
    buffer_.resize(buffer_.size() + count);
    return std::span(buffer_).last(count);
  }
  void append(std::span<const T> values) {
    std::ranges::copy(values, extend(values.size()).begin());
  }
  [[nodiscard]] int64_t end() const { return next_ + std::ssize(buffer_); }

  // Returns a sum over the elements and their places, which doesn't depend on who wrote which.
  uint64_t finish() {
    flush();
    return hash_;
  }

 private:
  static constexpr size_t kBufferBytes = size_t{2} << 20;

  static h5::Handle make_space(hsize_t size) {
    return {H5Screate_simple(1, &size, nullptr), H5Sclose, "describing an array"};
  }

  static h5::Handle unfilled() {
    h5::Handle creation(H5Pcreate(H5P_DATASET_CREATE), H5Pclose, "making array properties");
    h5::check(H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER), "turning filling off");
    return creation;
  }

  void flush() {
    if (buffer_.empty()) return;
    const hsize_t first = next_;
    const hsize_t count = buffer_.size();
    h5::check(H5Sselect_hyperslab(space_.get(), H5S_SELECT_SET, &first, nullptr, &count, nullptr),
              name_);
    h5::check(H5Dwrite(data_.get(), type_, make_space(count).get(), space_.get(), H5P_DEFAULT,
                       buffer_.data()),
              name_);
    for (const T value : buffer_) {
      hash_ += scramble(static_cast<uint64_t>(next_++) * 0xd1342543de82ef95 +
                        static_cast<uint64_t>(value));
    }
    buffer_.clear();
  }

  const char* name_;
  hid_t type_;
  int64_t next_;
  h5::Handle space_;
  h5::Handle data_;
  std::vector<T> buffer_;
  uint64_t hash_ = 0;
};

// The sizes of what one rank puts into one split.
struct Load {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t reference_bytes = 0;
};

class SplitWriter {
 public:
  // Collective.
  SplitWriter(const h5::Handle& file, Split split, const DatasetPlan& plan, Load load,
              const World& world)
      : plan_(plan),
        world_(world),
        group_(H5Gcreate2(file.get(), split_name(split), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
               H5Gclose, split_name(split)),
        token_place_(place_of(load.tokens, world)),
        offset_place_(place_of(load.examples + (world.is_root() ? 1 : 0), world)),
        tokens_(group_, "tokens", H5T_NATIVE_INT32, token_place_),
        offsets_(group_, "offsets", H5T_NATIVE_INT64, offset_place_) {
    if (world.is_root()) offsets_.extend(1)[0] = 0;
    if (!has_targets(plan.info.task)) return;
    is_target_.emplace(group_, "is_target", H5T_NATIVE_UINT8, token_place_);
    if (split != Split::kEval) return;
    references_.emplace(group_, "references", H5T_NATIVE_UINT8,
                        place_of(load.reference_bytes, world));
    reference_offsets_.emplace(group_, "reference_offsets", H5T_NATIVE_INT64, offset_place_);
    if (world.is_root()) reference_offsets_->extend(1)[0] = 0;
  }

  void copy(const Fragment& fragment, ScratchFile& from) {
    if (fragment.opens) tokens_.append(plan_.block_prefix);
    const std::span<int32_t> ids = tokens_.extend(fragment.size.tokens);
    from.read(ids);
    for (const int32_t id : ids) max_token_id_ = std::max(max_token_id_, id);
    if (!fragment.closes) return;
    tokens_.append(plan_.block_suffix);
    offsets_.extend(1)[0] = tokens_.end();
    auto& by_length = summary_.examples_by_length;
    by_length.resize(std::max<size_t>(by_length.size(), fragment.example_length + 1));
    ++by_length[fragment.example_length];
    if (is_target_) copy_targets(fragment.size, from);
  }

  void flush() {
    hashes_ = {tokens_.finish(), offsets_.finish(), is_target_ ? is_target_->finish() : 0,
               references_ ? references_->finish() : 0,
               reference_offsets_ ? reference_offsets_->finish() : 0};
  }

  // Collective. Adds what this split tells to `info` and to the fingerprint.
  SplitSummary summarise(DatasetInfo& info, Hasher& fingerprint) {
    for (const uint64_t own : hashes_) {
      uint64_t sum = 0;
      for (const int64_t part : world_.all_gather(static_cast<int64_t>(own))) sum += part;
      fingerprint.add_number(sum);
    }
    auto& by_length = summary_.examples_by_length;
    by_length.resize(std::max<int64_t>(world_.max(std::ssize(by_length)), 1));
    world_.sum(by_length);
    summary_.targets = world_.sum(summary_.targets);
    info.longest_example = std::max<int64_t>(info.longest_example, std::ssize(by_length) - 1);
    info.max_token_id =
        std::max(info.max_token_id, static_cast<int32_t>(world_.max(max_token_id_)));
    return summary_;
  }

 private:
  void copy_targets(ExampleSize size, ScratchFile& from) {
    const std::span<uint8_t> flags = is_target_->extend(size.tokens);
    from.read(flags);
    summary_.targets += std::ranges::count(flags, 1);
    if (references_) {
      from.read(references_->extend(size.reference_bytes));
      reference_offsets_->extend(1)[0] = references_->end();
    } else {
      unused_reference_.resize(size.reference_bytes);
      from.read(std::span(unused_reference_));
    }
  }

  const DatasetPlan& plan_;
  const World& world_;
  h5::Handle group_;
  Place token_place_;
  Place offset_place_;
  ArrayWriter<int32_t> tokens_;
  ArrayWriter<int64_t> offsets_;
  std::optional<ArrayWriter<uint8_t>> is_target_;
  std::optional<ArrayWriter<uint8_t>> references_;
  std::optional<ArrayWriter<int64_t>> reference_offsets_;
  std::string unused_reference_;
  std::array<uint64_t, 5> hashes_{};
  SplitSummary summary_;
  int32_t max_token_id_ = 0;
};

void write_info(const h5::Handle& file, const DatasetInfo& info) {
  std::vector<std::string> names;
  std::vector<Datum> values;
  for (const auto& [name, value] : info.settings) {
    names.push_back(name);
    values.push_back(Datum::string(value));
  }
  h5::write_attribute(file, "task", task_name(info.task));
  h5::write_attribute(file, "tokenizer_fingerprint", info.tokenizer_fingerprint);
  h5::write_attribute(file, "fingerprint", info.fingerprint);
  h5::write_attribute(file, "max_token_id", info.max_token_id);
  h5::write_attribute(file, "longest_example", info.longest_example);
  h5::write_attribute(file, "settings", to_json(Datum::object(names, values)));
  h5::write_attribute(file, "inputs_stamp", info.inputs_stamp);
  h5::write_attribute(file, "complete", 1);
}

std::array<SplitSummary, 2> write_file(const fs::path& path, const DatasetPlan& plan,
                                       const std::array<Fragments, 2>& sources,
                                       const World& world) {
  std::array<Load, 2> loads;
  world.together([&] {
    for (const Fragments& source : sources) {
      source.for_each([&](const Fragment& fragment) {
        Load& load = loads.at(static_cast<size_t>(fragment.split));
        load.examples += fragment.closes ? 1 : 0;
        load.tokens += fragment.size.tokens + (fragment.opens ? std::ssize(plan.block_prefix) : 0) +
                       (fragment.closes ? std::ssize(plan.block_suffix) : 0);
        load.reference_bytes += fragment.size.reference_bytes;
      });
    }
  });

  h5::silence();
  const h5::Handle access = h5::unlocked_access();
  h5::check(H5Pset_fapl_mpio(access.get(), world.communicator(), MPI_INFO_NULL), "choosing MPI-IO");
  h5::Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()), H5Fclose,
                  "creating the file");
  h5::write_attribute(file, "format_version", kDatasetVersion);
  DatasetInfo info = plan.info;
  for (const int32_t id : plan.block_prefix) info.max_token_id = std::max(info.max_token_id, id);
  for (const int32_t id : plan.block_suffix) info.max_token_id = std::max(info.max_token_id, id);
  std::array<SplitSummary, 2> summaries;
  {
    std::array writers{SplitWriter(file, Split::kTrain, plan, loads[0], world),
                       SplitWriter(file, Split::kEval, plan, loads[1], world)};
    world.together([&] {
      for (const Fragments& source : sources) {
        source.contents().rewind();
        source.for_each([&](const Fragment& fragment) {
          writers.at(static_cast<size_t>(fragment.split)).copy(fragment, source.contents());
        });
      }
      for (SplitWriter& writer : writers) writer.flush();
    });
    Hasher fingerprint;
    fingerprint.add_text(task_name(info.task));
    summaries = {writers[0].summarise(info, fingerprint), writers[1].summarise(info, fingerprint)};
    info.fingerprint = to_hex(fingerprint.value());
  }
  // Every rank's arrays reach the disk before the mark that they are complete.
  h5::check(H5Fflush(file.get(), H5F_SCOPE_GLOBAL), "flushing the file");
  write_info(file, info);
  file.close();
  return summaries;
}

// Jobs that share a dataset may write it at the same time, so each has a partial file of its own.
// One that nothing has written to for an hour was left by a killed job.
fs::path create_partial(const fs::path& path) {
  const std::string stem = partial_path(path).filename().string() + "-";
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path())) {
    std::error_code ignored;
    if (entry.path().filename().string().starts_with(stem) &&
        entry.last_write_time(ignored) < long_ago) {
      fs::remove(entry.path(), ignored);
    }
  }
  const fs::path partial =
      partial_path(path).concat(fmt::format("-{:08x}", std::random_device()()));
  return File(partial, File::Mode::kCreate).path();
}

}  // namespace

bool HeldOut::contains(int64_t example) const {
  if (count == 0) return false;
  const auto begin = [&](uint64_t stretch) { return scaled(stretch, total, count); };
  uint64_t stretch = scaled(example, count, total);
  if (begin(stretch + 1) <= static_cast<uint64_t>(example)) ++stretch;
  const uint64_t size = begin(stretch + 1) - begin(stretch);
  return begin(stretch) + random_key(seed, stretch) % size == static_cast<uint64_t>(example);
}

std::array<SplitSummary, 2> write_dataset(const fs::path& path, const DatasetPlan& plan,
                                          Spool& train, Spool& eval, const World& world) {
  const std::array sources{Fragments(train, Split::kTrain, plan, world),
                           Fragments(eval, Split::kEval, plan, world)};
  fs::path partial;
  world.on_root([&] { partial = create_partial(path); });
  partial = world.broadcast(partial.string());
  try {
    world.together([&] {
      if (fs::exists(partial)) return;
      throw InputError(
          "{} cannot see the file that rank 0 made; put it on a file system that all "
          "nodes share",
          World::host_name());
    });
    std::array summaries = write_file(partial, plan, sources, world);
    world.barrier();
    world.on_root([&] {
      File(partial).sync();
      publish(partial, path);
    });
    return summaries;
  } catch (const Error& error) {
    std::error_code ignored;
    if (world.is_root()) fs::remove(partial, ignored);
    if (exit_code(error) == kExitBadInput) throw InputError("{}: {}", path.string(), error.what());
    throw Error("cannot write {} ({}); check the free space and quota", path.string(),
                error.what());
  }
}

}  // namespace riata
