#include "data/input_files.h"

#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/hash.h"
#include "base/random.h"
#include "data/formats/formats.h"
#include "options/table.h"
#include "text/templates/datum.h"

namespace riata {
namespace {

using namespace std::string_view_literals;

// The extension in lower case, looking past that of a compression.
std::string extension_of(const fs::path& path) {
  const std::string last = lower_case(path.extension().string());
  const bool wraps = last == ".gz" || last == ".gzip" || last == ".zst" || last == ".zstd";
  return wraps ? lower_case(path.stem().extension().string()) : last;
}

std::optional<FileFormat> format_by_name(const fs::path& path) {
  static const std::map<std::string, FileFormat> kFormats{
      {".txt", FileFormat::kText},        {".text", FileFormat::kText},
      {".md", FileFormat::kText},         {".rst", FileFormat::kText},
      {".json", FileFormat::kJson},       {".jsonl", FileFormat::kJson},
      {".ndjson", FileFormat::kJson},     {".csv", FileFormat::kCsv},
      {".tsv", FileFormat::kTsv},         {".tab", FileFormat::kTsv},
      {".parquet", FileFormat::kParquet}, {".pq", FileFormat::kParquet},
      {".arrow", FileFormat::kArrow},     {".feather", FileFormat::kArrow}};
  const auto found = kFormats.find(extension_of(path));
  return found != kFormats.end() ? std::optional(found->second) : std::nullopt;
}

void refuse_other_kinds(const fs::path& path, std::string_view head) {
  static constexpr std::array<std::array<std::string_view, 2>, 6> kKinds{{
      {"PK\3\4", "a ZIP archive or an Office document; unpack it, or save it as CSV or text"},
      {"\3757zXZ", "compressed with xz; unpack it, or use gzip or zstd"},
      {"BZh91AY", "compressed with bzip2; unpack it, or use gzip or zstd"},
      {"%PDF-", "a PDF; extract its text first"},
      {"\211HDF", "an HDF5 file; name a dataset that is already made with --dataset"},
      {"version https://git-lfs", "a Git LFS pointer, not the data; run git lfs pull"},
  }};
  for (const auto& [magic, kind] : kKinds) {
    if (head.starts_with(magic)) throw InputError("{} is {}", path.string(), kind);
  }
  if (extension_of(path) == ".tar" || extension_of(path) == ".tgz") {
    throw InputError("{} is a tar archive; unpack it", path.string());
  }
}

// Whether it starts with an object's first key, perhaps within a list.
bool looks_like_json(const InputFile& file) {
  ByteSource source(file, {0, file.size});
  if (file.size == 0 || !source.grow()) return false;
  std::string_view rest = source.window();
  const auto take = [&](std::string_view mark) {
    const bool is_there = trim(rest).starts_with(mark);
    if (is_there) rest = trim(rest).substr(mark.size());
    return is_there;
  };
  take(kByteOrderMark);
  take("[");
  return take("{") && take("\"");
}

InputFile inspect(const fs::path& path, const Listing& listing) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw InputError("{} is not a regular file; save the data to one first", path.string());
  }
  const File file(path);
  InputFile found{.path = path,
                  .format = format_by_name(path).value_or(FileFormat::kText),
                  .size = file.size()};
  found.stamp = random_key(found.size, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                           status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  std::string head(std::min<uint64_t>(found.size, 32), '\0');
  file.read_at(0, head.data(), head.size());
  refuse_other_kinds(path, head);
  if (head.starts_with("\x1f\x8b")) found.compression = Compression::kGzip;
  // The second is a skippable frame, with which pzstd begins.
  if (head.starts_with("\x28\xb5\x2f\xfd") || head.starts_with("\x50\x2a\x4d\x18")) {
    found.compression = Compression::kZstd;
  }
  if (!format_by_name(path) &&
      (listing.as_in_first_release ? head.starts_with("{\"") : looks_like_json(found))) {
    found.format = FileFormat::kJson;
  }
  if (head.starts_with("PAR1\x15")) found.format = FileFormat::kParquet;
  if (head.starts_with("ARROW1\0\0"sv)) found.format = FileFormat::kArrow;
  return found;
}

// The files that datasets' save_to_disk lists, without the caches that lie beside them.
std::vector<fs::path> saved_dataset_files(const fs::path& folder) {
  const fs::path state = folder / "state.json";
  std::vector<fs::path> paths;
  try {
    const Datum listing = from_json(read_file(state));
    for (const Datum& entry : listing["_data_files"].items()) {
      paths.push_back(folder / fs::path(entry["filename"].as_string()).filename());
    }
  } catch (const BadRecord& fault) {
    throw InputError("{}: {}; save the dataset again", state.string(), fault.what());
  }
  return paths;
}

struct FolderWalk {
  void add(const fs::path& folder) {
    // A link may lead in a circle, or to a folder that has been read.
    if (!seen.insert(fs::canonical(folder)).second) return;
    if (fs::exists(folder / "state.json") && fs::exists(folder / "dataset_info.json")) {
      for (const fs::path& path : saved_dataset_files(folder)) paths.push_back(path);
      return;
    }
    std::vector<fs::path> entries{fs::directory_iterator(folder), fs::directory_iterator()};
    std::ranges::sort(entries);
    for (const fs::path& entry : entries) {
      const std::string name = lower_case(entry.stem().string());
      if (name.starts_with('.') || name == "__macosx" || name == "dataset_dict") continue;
      if (fs::is_directory(follows_links ? fs::status(entry) : fs::symlink_status(entry))) {
        add(entry);
      } else if (format_by_name(entry) && name != "readme" && name != "license") {
        paths.push_back(entry);
      } else if (follows_links && !fs::exists(entry)) {
        throw InputError("{} is a link to nothing; fix or remove it", entry.string());
      } else {
        ++passed_over;
      }
    }
  }

  bool follows_links = true;
  std::set<fs::path> seen;
  std::vector<fs::path> paths;
  int64_t passed_over = 0;
};

std::vector<fs::path> expand(const std::string& name) {
  if (fs::exists(name)) return {name};
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  if (glob(name.c_str(), GLOB_BRACE | GLOB_NOSORT, nullptr, &matches) != 0) {
    throw InputError("no file matches {}; check the path", name);
  }
  std::vector<fs::path> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

std::vector<InputFile> find_input_files(const std::vector<std::string>& names,
                                        const Listing& listing) {
  std::vector<fs::path> paths;
  try {
    for (const std::string& name : names) {
      for (const fs::path& match : expand(name)) {
        if (!fs::is_directory(match)) {
          paths.push_back(match);
          continue;
        }
        FolderWalk walk{.follows_links = !listing.as_in_first_release};
        walk.add(match);
        if (walk.paths.empty()) {
          throw InputError(
              "{} holds no .txt, .json, .jsonl, .csv, .tsv, .parquet or .arrow file; "
              "name other text files with a glob",
              match.string());
        }
        if (listing.in_folder) listing.in_folder(match, walk.paths, walk.passed_over);
        paths.insert(paths.end(), walk.paths.begin(), walk.paths.end());
      }
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot read {}: {}", error.path1().string(), error.code().message());
  }
  std::vector<InputFile> files;
  files.reserve(paths.size());
  for (const fs::path& path : paths) files.push_back(inspect(path, listing));
  return files;
}

uint64_t total_bytes(const std::vector<InputFile>& files) {
  uint64_t total = 0;
  for (const InputFile& file : files) total += file.size;
  return total;
}

std::vector<ByteRange> share_of(const std::vector<InputFile>& files, Portion part) {
  const uint64_t total = total_bytes(files);
  const uint64_t begin = scaled(total, part.index, part.count);
  const uint64_t end = scaled(total, part.index + 1, part.count);
  std::vector<ByteRange> ranges;
  uint64_t start = 0;
  for (const InputFile& file : files) {
    const auto within = [&](uint64_t at) {
      return std::clamp(at, start, start + file.size) - start;
    };
    ranges.push_back({within(begin), within(end)});
    start += file.size;
  }
  return ranges;
}

uint64_t hash_contents(const std::vector<InputFile>& files, Portion part) {
  constexpr uint64_t kBlock = uint64_t{1} << 20;
  const std::vector<ByteRange> ranges = share_of(files, part);
  std::string block;
  uint64_t sum = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    const uint64_t first = (ranges[i].begin + kBlock - 1) / kBlock * kBlock;
    if (first >= ranges[i].end) continue;
    const File file(files[i].path);
    for (uint64_t at = first; at < ranges[i].end; at += kBlock) {
      block.resize(std::min(kBlock, files[i].size - at));
      file.read_at(at, block.data(), block.size());
      sum += random_key(hash_text(block), i, files[i].format, at);
    }
  }
  return sum;
}

}  // namespace riata
