#include "store/gather/write.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstring>
#include <future>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "store/gather/base_model.h"
#include "store/safetensors.h"

namespace riata {
namespace {

bool has_fp16_infinity(std::span<const std::byte> bytes) {
  bool found = false;
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint16_t)) {
    uint16_t bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    found |= (bits & 0x7FFFU) == 0x7C00U;
  }
  return found;
}

double squared_distance(std::span<const float> a, std::span<const float> b) {
  // Several sums, since one can't be vectorised.
  std::array<float, 16> sums{};
  size_t at = 0;
  for (; at + sums.size() <= a.size(); at += sums.size()) {
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] += (a[at + i] - b[at + i]) * (a[at + i] - b[at + i]);
  }
  for (; at < a.size(); ++at) sums[0] += (a[at] - b[at]) * (a[at] - b[at]);
  return std::reduce(sums.begin(), sums.end());
}

void stream_merged(const OutputTensor& output, LoraMerger& merger, PieceReader& reader,
                   const PieceReader::Sink& sink, Written& written) {
  std::vector<float> values;
  std::vector<float> rounded;
  std::vector<std::byte> converted;
  const auto merge = [&](int64_t first, std::span<const std::byte> bytes) {
    values.resize(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    merger.add_to(output.update.value().first_row, first, values);
    converted.resize(values.size() * size_of(output.dtype));
    convert(values.data(), DType::kF32, converted.data(), output.dtype, values.size());
    sink(first, converted);
    if (output.dtype == DType::kF32) return;
    rounded.resize(values.size());
    std::memcpy(rounded.data(), bytes.data(), bytes.size());
    written.update += squared_distance(values, rounded);
    convert(converted.data(), output.dtype, rounded.data(), DType::kF32, values.size());
    written.rounding += squared_distance(values, rounded);
  };
  reader.stream(output.source, 0, output.source.count(), DType::kF32, merge);
}

void stream_rows(const OutputTensor& output, const TrainedRows& rows, PieceReader& reader,
                 const PieceReader::Sink& sink) {
  const int64_t width = output.shape[1];
  std::vector<std::byte> row(width * size_of(output.dtype));
  for (int64_t i = 0; const int64_t token : rows.tokens) {
    reader.read(rows.values, width * i++, width, output.dtype, row.data());
    sink(token * width, row);
  }
}

}  // namespace

double share_lost_to_rounding(const GatherOptions& options, const Source& source,
                              const Contents& contents) {
  constexpr size_t kTensors = 16;
  constexpr int64_t kValues = 1 << 14;
  std::vector<const OutputTensor*> rounded;
  for (const OutputTensor& output : contents.tensors) {
    if (output.source.dtype == DType::kF32 && size_of(output.dtype) == 2 &&
        output.shape.size() > 1 && !output.update)
      rounded.push_back(&output);
  }
  if (rounded.empty() || !source.run || !source.run->base) return 0;
  Base base;
  try {
    base = open_base(options, source, /*need_weights=*/true);
  } catch (const InputError&) {
    return 0;
  }
  PieceReader reader;
  double update = 0;
  double rounding = 0;
  for (size_t i = 0; i < rounded.size(); i += rounded.size() / kTensors + 1) {
    const OutputTensor& output = *rounded[i];
    const StoredTensor* start = base.weights.find(output.source.name);
    if (start == nullptr || start->shape != output.source.shape) continue;
    const int64_t count = std::min(start->count(), kValues);
    std::vector<float> trained(count), other(count);
    std::vector<uint16_t> stored(count);
    reader.read(output.source, 0, count, DType::kF32, trained.data());
    reader.read(*start, 0, count, DType::kF32, other.data());
    update += squared_distance(trained, other);
    convert(trained.data(), DType::kF32, stored.data(), output.dtype, count);
    convert(stored.data(), output.dtype, other.data(), DType::kF32, count);
    rounding += squared_distance(trained, other);
  }
  return update > 0 ? std::min(std::sqrt(rounding / update), 1.0) : 0;
}

std::vector<OutputFile> split_into_files(const Contents& contents, int64_t max_bytes) {
  // PEFT reads only a single file.
  if (contents.is_adapter) return {{"adapter_model.safetensors", contents.tensors}};
  std::vector<OutputFile> files;
  for (std::span rest(contents.tensors); !rest.empty();) {
    size_t count = 1;
    for (int64_t bytes = rest[0].bytes(); count < rest.size(); ++count) {
      bytes += rest[count].bytes();
      if (bytes > max_bytes) break;
    }
    files.push_back({"model.safetensors", rest.first(count)});
    rest = rest.subspan(count);
  }
  for (size_t i = 0; files.size() > 1 && i < files.size(); ++i) {
    files[i].name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size());
  }
  return files;
}

std::string Written::pack() const {
  return Json::array({checksums, overflowed, std::isfinite(update) ? update : 0,
                      std::isfinite(rounding) ? rounding : 0})
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}

void Written::add_packed(const std::string& packed) {
  const Json other = Json::parse(packed);
  checksums.merge(other[0].get<decltype(checksums)>());
  for (const Json& name : other[1]) overflowed.push_back(name);
  update += other[2].get<double>();
  rounding += other[3].get<double>();
}

void write_weights(const fs::path& folder, const OutputFile& file, Files& source_files,
                   Written& written) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const OutputTensor& output : file.tensors) {
    entries.push_back({output.source.name, output.shape, output.dtype});
  }
  SafetensorsWriter writer(folder / file.name, entries);
  PieceReader reader;
  std::map<std::string, LoraMerger> mergers;  // A layer's experts take turns with its two.
  for (size_t i = 0; i < entries.size(); ++i) {
    const OutputTensor& output = file.tensors[i];
    const bool may_overflow = output.dtype == DType::kF16 && output.source.dtype != DType::kF16;
    bool overflows = false;
    const PieceReader::Sink sink = [&](int64_t first, std::span<const std::byte> bytes) {
      overflows = overflows || (may_overflow && has_fp16_infinity(bytes));
      writer.write(i, first * size_of(output.dtype), bytes);
      source_files.answer_requests();  // The bytes may have come from the base model.
    };
    if (output.update) {
      const std::string& name = output.update->a.name;
      if (mergers.size() > 2 && !mergers.contains(name)) mergers.clear();
      stream_merged(output,
                    mergers.try_emplace(name, *output.update, output.source, reader).first->second,
                    reader, sink, written);
    } else {
      reader.stream(output.source, 0, output.source.count(), output.dtype, sink);
    }
    if (output.rows) stream_rows(output, *output.rows, reader, sink);
    if (overflows) written.overflowed.push_back(output.source.name);
  }
  // While the disk catches up. Other ranks may still be waiting for this one's pieces.
  auto checksum =
      std::async(std::launch::async, [&] { return Hasher().add_file(folder / file.name).value(); });
  writer.finish();
  source_files.answer_until(
      [&] { return checksum.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
  written.checksums[file.name] = to_hex(checksum.get());
}

void write_small_files(const fs::path& folder, const Contents& contents,
                       const std::vector<OutputFile>& files) {
  write_side_files(folder, contents.side_files);
  if (files.size() == 1) return;
  Json weight_map;
  int64_t total_size = 0;
  for (const OutputFile& file : files) {
    for (const OutputTensor& output : file.tensors) {
      weight_map[output.source.name] = file.name;
      total_size += output.bytes();
    }
  }
  write_json(folder / "model.safetensors.index.json",
             {{"metadata", {{"total_size", total_size}}}, {"weight_map", weight_map}});
}

}  // namespace riata
