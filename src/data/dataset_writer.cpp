#include "data/dataset_writer.h"

#include <fcntl.h>

#include <cerrno>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "base/hash.h"
#include "base/log.h"
#include "base/random.h"
#include "cluster/session.h"
#include "data/array_writer.h"
#include "data/dataset_attributes.h"
#include "data/example_sums.h"
#include "data/input_files.h"
#include "text/utf8.h"

namespace riata {
namespace {

// An example, or with --concatenate the part of a block that one rank holds.
struct Fragment {
  Split split = Split::kTrain;
  SpooledSize size;
  int64_t example_length = 0;
  int64_t first = 0;  // the place in the block
  bool closes = true;

  [[nodiscard]] bool opens() const { return first == 0; }
};

Place place_of(int64_t own, const World& world) {
  const std::vector<int64_t> all = world.all_gather(own);
  return {std::accumulate(all.begin(), all.begin() + world.rank(), int64_t{0}),
          std::accumulate(all.begin(), all.end(), int64_t{0})};
}

// Goes through a spool's examples, telling each one's split. Constructed by all ranks together.
class Fragments {
 public:
  Fragments(Spool& spool, Split split, const DatasetSpec& spec, const World& world)
      : spool_(spool),
        split_(split),
        wrapping_(std::ssize(spec.block_prefix) + std::ssize(spec.block_suffix)),
        is_stream_(spec.block_width > 0),
        place_(place_of(is_stream_ ? spool.tokens : spool.examples, world)),
        blocks_{place_.total, is_stream_ ? spec.block_width : 1},
        held_out_(HeldOut::of(blocks_.count(), split == Split::kTrain ? spec.eval_fraction : 0,
                              spec.seed)) {}

  [[nodiscard]] ScratchFile& contents() const { return spool_.contents; }

  template <typename Use>
  void for_each(Use use) const {
    spool_.sizes.rewind();
    for (int64_t i = 0; i < spool_.examples; ++i) {
      SpooledSize size;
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
                   at - begin,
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

// The sizes of what one rank puts into one split.
struct SplitSizes {
  int64_t examples = 0;
  int64_t tokens = 0;
  int64_t reference_bytes = 0;
};

class SplitWriter {
 public:
  // Collective.
  SplitWriter(const h5::Handle& file, Split split, const DatasetSpec& spec, SplitSizes load,
              const World& world)
      : spec_(spec),
        world_(world),
        group_(H5Gcreate2(file.get(), split_name(split), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
               H5Gclose, split_name(split)),
        token_place_(place_of(load.tokens, world)),
        offset_place_(place_of(load.examples + (world.is_root() ? 1 : 0), world)),
        tokens_(group_, "tokens", H5T_NATIVE_INT32, token_place_),
        offsets_(group_, "offsets", H5T_NATIVE_INT64, offset_place_),
        checksums_(group_, "checksums", H5T_NATIVE_UINT64, place_of(load.examples, world)) {
    if (world.is_root()) offsets_.extend(1)[0] = 0;
    if (!has_flags(spec.info.task)) return;
    is_target_.emplace(group_, "is_target", H5T_NATIVE_UINT8, token_place_);
    if (!has_texts(spec.info.task, split)) return;
    references_.emplace(group_, "references", H5T_NATIVE_UINT8,
                        place_of(load.reference_bytes, world));
    reference_offsets_.emplace(group_, "reference_offsets", H5T_NATIVE_INT64, offset_place_);
    reference_checksums_.emplace(group_, "reference_checksums", H5T_NATIVE_UINT64,
                                 place_of(load.examples, world));
    if (world.is_root()) reference_offsets_->extend(1)[0] = 0;
  }

  // Returns the fragment's part of its example's checksum.
  uint64_t copy(const Fragment& fragment, ScratchFile& from) {
    if (fragment.opens()) tokens_.append(spec_.block_prefix);
    const std::span<int32_t> ids = tokens_.extend(fragment.size.tokens);
    from.read(ids);
    for (const int32_t id : ids) max_token_id_ = std::max(max_token_id_, id);
    if (spec_.unknown_id) summary_.unknown += std::ranges::count(ids, *spec_.unknown_id);
    const int64_t first = std::ssize(spec_.block_prefix) + fragment.first;
    uint64_t sum = checksum_of_tokens(ids, first);
    if (!fragment.closes) return sum;
    sum += checksum_of_tokens(spec_.block_prefix) +
           checksum_of_tokens(spec_.block_suffix, first + fragment.size.tokens);
    tokens_.append(spec_.block_suffix);
    offsets_.extend(1)[0] = tokens_.end();
    auto& by_length = summary_.examples_by_length;
    by_length.resize(std::max<size_t>(by_length.size(), fragment.example_length + 1));
    ++by_length[fragment.example_length];
    return is_target_ ? sum + copy_targets(fragment.size, from) : sum;
  }

  void add_checksum(uint64_t sum) { checksums_.extend(1)[0] = sum; }

  void flush() {
    checksums_.finish();
    if (reference_checksums_) reference_checksums_->finish();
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
    summary_.unknown = world_.sum(summary_.unknown);
    info.longest_example = std::max<int64_t>(info.longest_example, std::ssize(by_length) - 1);
    info.max_token_id =
        std::max(info.max_token_id, static_cast<int32_t>(world_.max(max_token_id_)));
    return summary_;
  }

 private:
  uint64_t copy_targets(SpooledSize size, ScratchFile& from) {
    const std::span<uint8_t> flags = is_target_->extend(size.tokens);
    from.read(flags);
    summary_.targets +=
        std::ranges::count_if(flags, [](uint8_t flag) { return (flag & kTargetFlag) != 0; });
    if (references_) {
      const std::span<uint8_t> reference = references_->extend(size.reference_bytes);
      from.read(reference);
      reference_checksums_->extend(1)[0] = checksum_of_bytes(reference);
      reference_offsets_->extend(1)[0] = references_->end();
    } else {
      unused_reference_.resize(size.reference_bytes);
      from.read(std::span(unused_reference_));
    }
    return checksum_of_bytes(flags);
  }

  const DatasetSpec& spec_;
  const World& world_;
  h5::Handle group_;
  Place token_place_;
  Place offset_place_;
  ArrayWriter<int32_t> tokens_;
  ArrayWriter<int64_t> offsets_;
  ArrayWriter<uint64_t> checksums_;
  std::optional<ArrayWriter<uint8_t>> is_target_;
  std::optional<ArrayWriter<uint8_t>> references_;
  std::optional<ArrayWriter<int64_t>> reference_offsets_;
  std::optional<ArrayWriter<uint64_t>> reference_checksums_;
  std::string unused_reference_;
  std::array<uint64_t, 5> hashes_{};
  SplitSummary summary_;
  int32_t max_token_id_ = 0;
};

// Collective. A disk that fills later would fail inside HDF5's collectives.
void reserve(const fs::path& path, const std::array<SplitSizes, 2>& loads, Task task,
             const World& world) {
  constexpr int64_t kMetadataBytes = 64 << 10;
  const SplitSizes& eval = loads[1];
  const int64_t own = (loads[0].tokens + eval.tokens) * (has_flags(task) ? 5 : 4) +
                      16 * (loads[0].examples + 2 * eval.examples) + eval.reference_bytes +
                      (has_labels(task) ? 16 * loads[0].examples + loads[0].reference_bytes : 0);
  const int64_t bytes = world.sum(own) + kMetadataBytes;
  world.on_root([&] {
    const File file(path, File::Mode::kUpdate);
    // Not every file system can reserve.
    if (fallocate(file.descriptor(), FALLOC_FL_KEEP_SIZE, 0, bytes) == 0) return;
    if (errno != ENOSPC && errno != EDQUOT) return;
    throw Error("no space for its {}", log::bytes(bytes));
  });
}

// After a failed write HDF5 may never close the file, since its ranks no longer make the same
// calls. So the job ends without unwinding. A lower rank that failed too speaks first.
template <typename Work>
void or_end_job(const fs::path& partial, const World& world, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (!world.is_root()) std::this_thread::sleep_for(std::chrono::seconds(5));
    std::error_code ignored;
    fs::remove(partial, ignored);
    log::write_error(fmt::format("cannot write {} ({}); check the free space and quota",
                                 partial.string(), error.what()));
    end_job();
  }
}

// Collective.
void copy_examples(const std::array<Fragments, 2>& sources, std::array<SplitWriter, 2>& writers,
                   ExampleSums& sums, const World& world) {
  const auto writer = [&](Split split) -> SplitWriter& {
    return writers.at(static_cast<size_t>(split));
  };
  for (const Fragments& source : sources) {
    world.together([&] {
      source.contents().rewind();
      source.for_each([&](const Fragment& fragment) {
        sums.add(writer(fragment.split).copy(fragment, source.contents()));
        if (fragment.closes) sums.close(fragment.split);
      });
    });
    sums.join_ranks(world);
  }
  world.together([&] {
    sums.for_each([&](Split split, uint64_t sum) { writer(split).add_checksum(sum); });
    for (SplitWriter& each : writers) each.flush();
  });
}

// Collective. Rank 0's, with those that only the whole dataset shows.
std::vector<std::string> all_losses(const std::array<SplitSummary, 2>& summaries, ExampleSums& sums,
                                    const World& world) {
  if (const int64_t unknown = summaries[0].unknown + summaries[1].unknown; unknown > 0) {
    log::loss("{} of {} tokens are the unknown token, since the tokenizer can't spell that text",
              log::count(unknown), log::count(summaries[0].tokens() + summaries[1].tokens()));
  }
  if (const int64_t twins = sums.count_held_out_in_training(world); twins > 0) {
    log::loss("{} held-out example{} also in the training data, which flatters the scores",
              log::count(twins), twins == 1 ? " is" : "s are");
  }
  constexpr size_t kLongest = 2000;
  std::vector<std::string> losses = log::losses();
  losses.resize(world.max(world.is_root() ? std::ssize(losses) : 0));
  for (std::string& loss : losses) {
    loss = replace_invalid_utf8(world.broadcast(loss.substr(0, kLongest)));
  }
  return losses;
}

std::array<SplitSummary, 2> write_file(const fs::path& path, const DatasetSpec& spec,
                                       const std::array<Fragments, 2>& sources,
                                       const World& world) {
  std::array<SplitSizes, 2> loads;
  world.together([&] {
    for (const Fragments& source : sources) {
      source.for_each([&](const Fragment& fragment) {
        SplitSizes& load = loads.at(static_cast<size_t>(fragment.split));
        load.examples += fragment.closes ? 1 : 0;
        load.tokens += fragment.size.tokens +
                       (fragment.opens() ? std::ssize(spec.block_prefix) : 0) +
                       (fragment.closes ? std::ssize(spec.block_suffix) : 0);
        load.reference_bytes += fragment.size.reference_bytes;
      });
    }
  });

  reserve(path, loads, spec.info.task, world);
  h5::silence();
  const h5::Handle access = h5::unlocked_access();
  h5::check(H5Pset_fapl_mpio(access.get(), world.communicator(), MPI_INFO_NULL), "choosing MPI-IO");
  // ROMIO takes all before a colon for the name of a file system, so that goes through a
  // descriptor.
  const File folder(fs::absolute(path).parent_path());
  const fs::path name =
      path.string().find(':') == std::string::npos
          ? path
          : fmt::format("/proc/self/fd/{}", folder.descriptor()) / path.filename();
  h5::Handle file(H5Fcreate(name.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()), H5Fclose,
                  "creating the file");
  // Creating the file has given the room back.
  or_end_job(path, world, [&] { reserve(path, loads, spec.info.task, world); });
  h5::write_attribute(file, "format_version", spec.info.version());
  DatasetInfo info = spec.info;
  for (const int32_t id : spec.block_prefix) info.max_token_id = std::max(info.max_token_id, id);
  for (const int32_t id : spec.block_suffix) info.max_token_id = std::max(info.max_token_id, id);
  std::array<SplitSummary, 2> summaries;
  {
    std::array writers{SplitWriter(file, Split::kTrain, spec, loads[0], world),
                       SplitWriter(file, Split::kEval, spec, loads[1], world)};
    ExampleSums sums(fs::absolute(path).parent_path());
    or_end_job(path, world, [&] { copy_examples(sources, writers, sums, world); });
    Hasher fingerprint;
    fingerprint.add_text(task_name(info.task));
    if (info.version() >= 3) {
      for (const std::string& text : classes_and_sources(info)) fingerprint.add_text(text);
    }
    summaries = {writers[0].summarise(info, fingerprint), writers[1].summarise(info, fingerprint)};
    info.fingerprint = to_hex(fingerprint.value());
    info.losses = all_losses(summaries, sums, world);
  }
  or_end_job(path, world, [&] {
    // Every rank's arrays reach the disk before the mark that they are complete.
    h5::check(H5Fflush(file.get(), H5F_SCOPE_GLOBAL), "flushing the file");
    write_info(file, info);
    file.close();
  });
  return summaries;
}

// Jobs that share a dataset may write it at the same time, so each has a partial file of its own.
// One that nothing has written to for an hour was left by a killed job.
fs::path create_partial(const fs::path& path) {
  std::string stem = partial_path(path).filename().string() + "-";
  std::ranges::replace(stem, ':', '_');
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const auto& entry : fs::directory_iterator(fs::absolute(path).parent_path())) {
    std::error_code ignored;
    if (entry.path().filename().string().starts_with(stem) &&
        entry.last_write_time(ignored) < long_ago) {
      fs::remove(entry.path(), ignored);
    }
  }
  const fs::path partial =
      path.parent_path() / fmt::format("{}{:08x}", stem, std::random_device()());
  return File(partial, File::Mode::kCreate).path();
}

}  // namespace

int64_t SplitSummary::tokens() const {
  int64_t total = 0;
  for (int64_t length = 0; const int64_t count : examples_by_length) total += count * length++;
  return total;
}

HeldOut HeldOut::of(int64_t total, double fraction, uint64_t seed) {
  if (fraction == 0) return {total, 0, seed};
  if (total < 2) {
    throw InputError(
        "--eval-fraction needs at least 2 examples, and there is {}; give more text, "
        "or a smaller --max-length",
        total);
  }
  const int64_t nearest = std::llround(fraction * static_cast<double>(total));
  return {total, std::clamp<int64_t>(nearest, 1, total - 1), seed};
}

int64_t HeldOut::count_before(int64_t example) const {
  if (count == 0) return 0;
  auto found = static_cast<int64_t>(scaled(example, count, total));
  for (auto at = static_cast<int64_t>(scaled(found, total, count)); at < example; ++at)
    found += contains(at) ? 1 : 0;
  return found;
}

bool HeldOut::contains(int64_t example) const {
  if (count == 0) return false;
  const auto begin = [&](uint64_t stretch) { return scaled(stretch, total, count); };
  uint64_t stretch = scaled(example, count, total);
  if (begin(stretch + 1) <= static_cast<uint64_t>(example)) ++stretch;
  const uint64_t size = begin(stretch + 1) - begin(stretch);
  return begin(stretch) + random_key(seed, stretch) % size == static_cast<uint64_t>(example);
}

std::array<SplitSummary, 2> write_dataset(const fs::path& path, const DatasetSpec& spec,
                                          Spool& train, Spool& eval, const World& world) {
  const std::array sources{Fragments(train, Split::kTrain, spec, world),
                           Fragments(eval, Split::kEval, spec, world)};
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
    std::array summaries = write_file(partial, spec, sources, world);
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
