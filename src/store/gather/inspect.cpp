#include "store/gather/inspect.h"

#include <fmt/ranges.h>
#include <libdeflate.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <set>

#include "base/error.h"
#include "base/log.h"

namespace riata {
namespace {

constexpr size_t kScanBytes = 256 << 10;

// A checkpoint's names could hold escape codes for the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

// Hosts, or with a single rank the folders.
void add_places(const Files& files, FileId file, bool by_host, std::set<std::string>& places) {
  for (size_t copy = 0; copy < files.copies(file).size(); ++copy) {
    const Files::Copy& place = files.copies(file)[copy];
    places.insert(files.host(place.rank) + (by_host ? "" : ":" + files.folder(place).string()));
  }
}

void check_records(const Source& source, const std::string& chosen, const std::atomic<bool>& stop) {
  const Files& files = *source.files;
  std::vector<std::byte> buffer(kScanBytes);
  for (size_t i = 0; i < chosen.size(); ++i) {
    const CrcRecord& record = source.catalog.records()[i];
    if (chosen[i] != '1' || !files.owns(record.file)) continue;
    const File file(files.path(record.file));
    uint32_t crc = 0;
    for (uint64_t done = 0; done < record.size; done += kScanBytes) {
      if (stop) return;
      const auto stretch = std::span(buffer).first(std::min(kScanBytes, record.size - done));
      file.read_at(record.offset + done, stretch.data(), stretch.size());
      crc = libdeflate_crc32(crc, stretch.data(), stretch.size());
    }
    if (crc != record.crc) {
      throw InputError("{} is damaged: bytes {} to {} fail their checksum; copy the file again",
                       files.describe(record.file), record.offset, record.offset + record.size - 1);
    }
  }
}

}  // namespace

void print_files(const Files& files, int ranks) {
  for (FileId file = 0; file < files.count(); ++file) {
    std::set<std::string> places;
    add_places(files, file, ranks > 1, places);
    fmt::print("file\t{}\t{}\t{}\n", printable(files.name(file)), files.size(file),
               fmt::join(places, ","));
  }
  static_cast<void>(std::fflush(stdout));  // An error about missing files may follow.
}

void print_tensors(const Source& source) {
  for (const StoredTensor& tensor : source.catalog.tensors()) {
    std::set<std::string> hosts;
    for (const Piece& piece : tensor.pieces) add_places(*source.files, piece.file, true, hosts);
    fmt::print("tensor\t{}\t{}\t[{}]\t{}\t{}\n", printable(tensor.name), name_of(tensor.dtype),
               fmt::join(tensor.shape, ","), tensor.pieces.size(), fmt::join(hosts, ","));
  }
}

void verify(const Source& source) {
  const std::vector<StoredTensor>& tensors = source.catalog.tensors();
  const bool has_crcs = !source.catalog.records().empty();
  const auto read_pieces = [&] {
    PieceReader reader;
    for (const StoredTensor& tensor : tensors) {
      for (const Piece& piece : tensor.pieces) {
        if (has_crcs || !piece.axes.empty() || !source.files->owns(piece.file)) continue;
        reader.stream(tensor, piece.first, piece.count, tensor.dtype, [](int64_t, auto) {});
      }
    }
  };
  source.files->serve([&] {
    check_records_during(source, std::string(source.catalog.records().size(), '1'), read_pieces);
  });
  log::info("the {} is whole: {} tensors, {}", source.kind, tensors.size(),
            has_crcs || source.run ? "and every checksum passes" : "though it has no checksums");
}

std::string records_in_use(const Source& source, const Contents& contents) {
  const std::vector<CrcRecord>& records = source.catalog.records();
  std::map<std::pair<FileId, uint64_t>, size_t> by_end;
  for (size_t i = 0; i < records.size(); ++i) {
    by_end[{records[i].file, records[i].offset + records[i].size}] = i;
  }
  std::string used(records.size(), '0');
  const auto mark = [&](const StoredTensor& tensor) {
    if (tensor.files != source.files) return;
    for (const Piece& piece : tensor.pieces) {
      const auto record = by_end.upper_bound({piece.file, piece.offset});
      if (record != by_end.end()) used[record->second] = '1';
    }
  };
  for (const OutputTensor& output : contents.tensors) {
    mark(output.source);
    if (!output.update) continue;
    mark(output.update->a);
    mark(output.update->b);
  }
  return used;
}

void check_records_during(const Source& source, const std::string& chosen,
                          const std::function<void()>& work) {
  std::atomic<bool> stop = false;
  auto check = std::async(std::launch::async, [&] { check_records(source, chosen, stop); });
  try {
    work();
    // A rank that only holds files spends the whole time here, and must keep answering.
    source.files->answer_until(
        [&] { return check.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
  } catch (const std::exception&) {
    stop = true;
    throw;
  }
  check.get();
}

}  // namespace riata
