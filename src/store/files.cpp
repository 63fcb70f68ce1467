#include "store/files.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <iterator>

#include "store/byte_cursor.h"
#include "store/exchange.h"

namespace riata {
namespace {

constexpr size_t kMaxOpenFiles = 64;
constexpr int64_t kMaxEntries = 1'000'000;

// For each file: its folder's index, its size, and its name after the name's length.
std::string list_folders(const std::vector<fs::path>& folders, int depth) {
  std::string listing;
  for (size_t index = 0; index < folders.size(); ++index) {
    const fs::path& folder = folders[index];
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink,
                                           error);
    if (error == std::errc::no_such_file_or_directory) continue;
    for (int64_t seen = 0; !error && entry != fs::end(entry); entry.increment(error)) {
      if (++seen > kMaxEntries) {
        throw InputError("{} holds over a million files; name the checkpoint's own folder",
                         folder.string());
      }
      std::error_code unreadable;  // Such as a dangling link: the file counts as missing.
      if (entry.depth() >= depth ||
          (entry->is_directory(unreadable) && access(entry->path().c_str(), R_OK | X_OK) != 0)) {
        entry.disable_recursion_pending();
      }
      if (!entry->is_regular_file(unreadable)) continue;
      const uint64_t size = entry->file_size(unreadable);
      if (unreadable) continue;
      const std::string name = entry->path().lexically_relative(folder).string();
      for (const uint64_t number : {uint64_t{index}, size, uint64_t{name.size()}}) {
        append_number(listing, number);
      }
      listing += name;
    }
    if (error) throw InputError("cannot list {}: {}", folder.string(), error.message());
  }
  return listing;
}

}  // namespace

Files::Files(std::vector<fs::path> folders, int depth) : folders_(std::move(folders)), hosts_(1) {
  merge({list_folders(folders_, depth)});
}

Files::Files(const World& world, std::vector<fs::path> folders, int depth)
    : folders_(std::move(folders)),
      rank_(world.rank()),
      hosts_(world.all_gather(World::host_name())) {
  std::string listing;
  world.together([&] { listing = list_folders(folders_, depth); });
  merge(world.all_gather(listing));
  if (world.size() == 1) return;
  exchange_ = std::make_unique<FileExchange>(
      world, [this](const FileExchange::Request& request, std::span<std::byte> out) {
        read_here(static_cast<FileId>(request.file), request.folder, request.offset, out);
      });
}

Files::~Files() = default;

void Files::merge(const std::vector<std::string>& listings) {
  std::map<std::string_view, Entry> merged;
  for (int rank = 0; rank < std::ssize(listings); ++rank) {
    for (ByteCursor listing(listings[rank]); !listing.rest().empty();) {
      const Copy copy{rank, listing.number(8)};
      const uint64_t size = listing.number(8);
      Entry& entry = merged[listing.take(listing.number(8))];
      if (size > entry.size) entry = {.size = size};
      if (size == entry.size) entry.copies.push_back(copy);
    }
  }
  for (auto& [name, entry] : merged) {
    entry.name = name;
    entry.owner = entry.copies[entries_.size() % entry.copies.size()].rank;
    std::ranges::stable_partition(entry.copies, [&](Copy copy) { return copy.rank == rank_; });
    entries_.push_back(std::move(entry));
  }
}

std::optional<FileId> Files::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(entries_, name, std::less<>(), &Entry::name);
  if (found == entries_.end() || found->name != name) return std::nullopt;
  return static_cast<FileId>(found - entries_.begin());
}

const std::vector<Files::Copy>& Files::copies(FileId file) const {
  return entries_.at(file).copies;
}

const std::string& Files::host(int rank) const { return hosts_.at(rank); }

fs::path Files::path(FileId file, size_t copy) const {
  return folders_[copies(file).at(copy).folder] / name(file);
}

std::string Files::describe(FileId file, size_t copy) const {
  const bool shared = copies(file).size() >= hosts_.size();
  if (shared) return path(file, copy).string();
  return host(copies(file).at(copy).rank) + ":" + path(file, copy).string();
}

std::string Files::describe() const {
  return abridge(std::vector<std::string>(folders_.begin(), folders_.end()));
}

void Files::read_here(FileId file, size_t folder, uint64_t offset, std::span<std::byte> out) {
  const std::pair key(file, folder);
  if (!open_.contains(key)) {
    if (open_.size() >= kMaxOpenFiles) open_.clear();
    open_.emplace(key, File(folders_.at(folder) / name(file)));
  }
  open_.at(key).read_at(offset, out.data(), out.size());
}

void Files::read(FileId file, uint64_t offset, std::span<std::byte> out, size_t copy) {
  const Copy& place = copies(file).at(copy);
  if (place.rank == rank_) {
    read_here(file, place.folder, offset, out);
    answer_requests();
  } else if (!exchange_->fetch(place.rank, {file, place.folder, offset}, out)) {
    throw InputError("cannot read {}; check that node's disk, and the file's permissions",
                     describe(file, copy));
  }
}

std::string Files::read_text(FileId file, uint64_t offset, uint64_t size) {
  require(offset <= this->size(file) && size <= this->size(file) - offset, "it is cut short");
  std::string text(size, '\0');
  read(file, offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string Files::read_text(FileId file, uint64_t size_limit) {
  if (size(file) > size_limit) {
    throw InputError("{} is larger than the limit of {} bytes for such a file", describe(file),
                     size_limit);
  }
  return read_text(file, 0, size(file));
}

void Files::serve(const std::function<void()>& work) {
  if (exchange_) return exchange_->serve(work);
  work();
}

std::vector<std::string> Files::share(const std::function<std::string()>& work) {
  std::string result;
  serve([&] { result = work(); });
  return exchange_ ? exchange_->world().all_gather(result) : std::vector{result};
}

void Files::answer_until(const std::function<bool()>& done) {
  if (exchange_) exchange_->answer_until(done);
}

void Files::answer_requests() {
  if (exchange_) exchange_->answer_requests();
}

}  // namespace riata
