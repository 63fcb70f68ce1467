#include "data/splits.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/error.h"
#include "data/dataset.h"
#include "options/run_record.h"

namespace riata {
namespace {

using Paths = std::vector<fs::path>;

enum class Part : uint8_t { kTraining, kValidation, kTest, kUnnamed };
using Parts = std::map<Part, Paths>;

// The words and separators are those of the datasets library.
Part part_named(const std::string& name) {
  static const std::map<std::string, Part> kWords{{"train", Part::kTraining},
                                                  {"training", Part::kTraining},
                                                  {"validation", Part::kValidation},
                                                  {"valid", Part::kValidation},
                                                  {"dev", Part::kValidation},
                                                  {"val", Part::kValidation},
                                                  {"test", Part::kTest},
                                                  {"testing", Part::kTest},
                                                  {"eval", Part::kTest},
                                                  {"evaluation", Part::kTest}};
  Part part = Part::kUnnamed;
  for (size_t at = 0; at < name.size();) {
    const size_t end = std::min(name.find_first_of("-._ 0123456789", at), name.size());
    const auto word = kWords.find(lower_case(name.substr(at, end - at)));
    if (word != kWords.end()) part = word->second;
    at = end + 1;
  }
  return part;
}

// A folder's name counts before a file's. A manual has pages about training and testing.
Part part_of(const fs::path& relative) {
  if (relative.extension() == ".md" || relative.extension() == ".rst") return Part::kUnnamed;
  for (const fs::path& name : relative) {
    if (const Part part = part_named(name); part != Part::kUnnamed) return part;
  }
  return Part::kUnnamed;
}

// Nothing unless the folder is made of splits, and doesn't just have a few such names.
std::optional<Parts> split_folder(const fs::path& folder, const Paths& paths) {
  Parts parts;
  for (const fs::path& path : paths)
    parts[part_of(path.lexically_relative(folder))].push_back(path);
  const bool has_training = !parts[Part::kTraining].empty();
  if (fs::exists(folder / "dataset_dict.json")) {
    if (has_training) return parts;
    throw InputError("{} holds several splits, and none is named train; name one of its folders",
                     folder.string());
  }
  const bool has_others = !parts[Part::kValidation].empty() || !parts[Part::kTest].empty();
  const bool is_split =
      has_training && has_others && 2 * parts[Part::kUnnamed].size() <= paths.size();
  return is_split ? std::optional(parts) : std::nullopt;
}

std::string some_of(const Paths& paths) {
  return paths.front().string() +
         (paths.size() > 1 ? fmt::format(" and {} more", paths.size() - 1) : "");
}

// Such a run keeps the files that it began with.
bool resumes_first_release(const DataOptions& options) {
  if (options.overwrite || !holds_run(options.run_dir())) return false;
  try {
    return Dataset(options.dataset_path()).version() == 1;
  } catch (const InputError&) {
    return false;
  }
}

class Finder {
 public:
  explicit Finder(const DataOptions& options)
      : options_(options), is_old_(!options.train_file.empty() && resumes_first_release(options)) {}

  Inputs find() {
    inputs_.eval = list(options_.eval_file, &Finder::choose_held_out);
    inputs_.train = list(options_.train_file, &Finder::choose_training);
    if (!validation_.empty()) inputs_.eval = find_input_files(validation_);
    if (!is_old_) drop_held_out_files();
    warn_of_test_files();
    return std::move(inputs_);
  }

 private:
  std::vector<InputFile> list(const std::vector<std::string>& names,
                              Paths (Finder::*choose)(Parts&)) {
    if (names.empty()) return {};
    const auto in_folder = [&](const fs::path& folder, Paths& paths, int64_t passed_over) {
      if (passed_over > 0) {
        inputs_.notes.push_back(
            fmt::format("{}: passing over {} entries that aren't named like data files",
                        folder.string(), passed_over));
      }
      if (auto parts = is_old_ ? std::nullopt : split_folder(folder, paths)) {
        paths = (this->*choose)(*parts);
      }
    };
    return find_input_files(names, {is_old_, in_folder});
  }

  Paths choose_held_out(Parts& parts) {
    Paths chosen = parts[parts[Part::kValidation].empty() ? Part::kTest : Part::kValidation];
    if (chosen.empty()) throw InputError("--eval-file has no validation or test split; name one");
    inputs_.notes.push_back("of the splits in --eval-file, holding out " + some_of(chosen));
    return chosen;
  }

  Paths choose_training(Parts& parts) {
    Paths unused = parts[Part::kTest];
    Paths& validation = parts[Part::kValidation];
    if (options_.says_what_to_hold_out) {
      unused.insert(unused.end(), validation.begin(), validation.end());
    } else if (!validation.empty()) {
      validation_.insert(validation_.end(), validation.begin(), validation.end());
      inputs_.notes.push_back("holding out the validation split, " + some_of(validation));
    }
    std::ranges::copy(parts[Part::kUnnamed], std::back_inserter(unused));
    if (!unused.empty()) {
      inputs_.losses.push_back(fmt::format(
          "--train-file is a folder of splits, so only its train split is learnt, and not {}",
          some_of(unused)));
    }
    return parts[Part::kTraining];
  }

  // A file has one stamp under all its names.
  void drop_held_out_files() {
    std::set<uint64_t> held_out;
    for (const InputFile& file : inputs_.eval) held_out.insert(file.stamp);
    std::vector<InputFile> kept;
    Paths dropped;
    for (const InputFile& file : inputs_.train) {
      held_out.contains(file.stamp) ? dropped.push_back(file.path) : kept.push_back(file);
    }
    if (dropped.empty()) return;
    // That is a test of whether the model can learn them by heart.
    if (kept.empty()) {
      inputs_.losses.push_back(fmt::format(
          "--train-file and --eval-file both name {}, so nothing is held out", some_of(dropped)));
      return;
    }
    inputs_.train = std::move(kept);
    inputs_.losses.push_back(some_of(dropped) + " is held out, and so not trained on");
  }

  void warn_of_test_files() {
    Parts parts;
    for (const InputFile& file : inputs_.train) {
      const Part part = part_of(file.path.filename());
      parts[part == Part::kValidation ? Part::kTest : part].push_back(file.path);
    }
    if (parts[Part::kTraining].empty() || parts[Part::kTest].empty()) return;
    inputs_.losses.push_back(some_of(parts[Part::kTest]) +
                             " is named like a held-out split, and is trained on");
  }

  const DataOptions& options_;
  bool is_old_;
  std::vector<std::string> validation_;
  Inputs inputs_;
};

Inputs find_inputs_of_sources(const DataOptions& options) {
  if (!options.eval_file.empty())
    throw InputError(
        "in a mixture, give each source its own eval_file, or give all an eval_fraction");
  Inputs all;
  for (size_t source = 0; const DataOptions& own : options.of_sources()) {
    const Inputs inputs = find_inputs(own);
    for (const auto& [from, to] :
         {std::pair(&inputs.train, &all.train), {&inputs.eval, &all.eval}}) {
      for (const InputFile& file : *from) to->emplace_back(file).source = source;
    }
    std::ranges::copy(inputs.notes, std::back_inserter(all.notes));
    std::ranges::copy(inputs.losses, std::back_inserter(all.losses));
    ++source;
  }
  return all;
}

void broadcast(std::vector<InputFile>& files, const World& world) {
  using Facts = std::array<uint64_t, 6>;
  std::string packed;
  for (const InputFile& file : files) {
    const Facts facts{file.path.native().size(),
                      static_cast<uint64_t>(file.format),
                      static_cast<uint64_t>(file.compression),
                      file.size,
                      file.stamp,
                      file.source};
    packed.append(reinterpret_cast<const char*>(facts.data()), sizeof facts);
    packed += file.path.native();
  }
  packed = world.broadcast(std::move(packed));
  files.clear();
  for (size_t at = 0; at < packed.size();) {
    Facts facts{};
    at += packed.copy(reinterpret_cast<char*>(facts.data()), sizeof facts, at);
    files.push_back({packed.substr(at, facts[0]), static_cast<FileFormat>(facts[1]),
                     static_cast<Compression>(facts[2]), facts[3], facts[4], facts[5]});
    at += facts[0];
  }
}

}  // namespace

Inputs find_inputs(const DataOptions& options) {
  if (!options.sources.empty()) return find_inputs_of_sources(options);
  if (!options.eval_file.empty() && options.eval_fraction > 0) {
    throw InputError("--eval-file and --eval-fraction both say what to hold out; keep one");
  }
  return Finder(options).find();
}

Inputs find_inputs(const DataOptions& options, const World& world) {
  Inputs inputs;
  world.on_root([&] { inputs = find_inputs(options); });
  broadcast(inputs.train, world);
  broadcast(inputs.eval, world);
  return inputs;
}

}  // namespace riata
