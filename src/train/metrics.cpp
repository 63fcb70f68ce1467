#include "train/metrics.h"

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/log.h"

namespace riata {
namespace {

constexpr double kSecondsBetweenLines = 10;

// Steps after the checkpoint will be trained again, and a kill may have left half a line.
File reopen(const fs::path& path, std::optional<int64_t> resumed_step) {
  std::string kept;
  std::ifstream old(path);
  for (std::string line; resumed_step && std::getline(old, line);) {
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (record.contains("step") && record["step"] <= *resumed_step) kept += line + "\n";
  }
  write_file_atomically(path, kept);
  return File(path, File::Mode::kUpdate);
}

// The first four tags, and eval/loss, are Trainer's, so that its runs and ours share their plots.
Scalars scalars_of(const StepRecord& record) {
  Scalars scalars{
      {"train/loss", record.loss},
      {"train/grad_norm", record.grad_norm},
      {"train/learning_rate", record.learning_rate},
      {"train/epoch", record.epoch},
      {"train/tokens_per_second", static_cast<double>(record.tokens) / record.seconds},
      {"train/mfu", record.mfu},
      {"train/peak_memory_gib", std::ldexp(static_cast<double>(record.peak_memory_bytes), -30)}};
  for (const auto& [name, value] : record.figures) scalars.emplace_back("train/" + name, value);
  if (record.loss_scale) scalars.emplace_back("train/loss_scale", *record.loss_scale);
  if (record.aux_loss) scalars.emplace_back("train/aux_loss", *record.aux_loss);
  for (size_t i = 0; i < record.imbalance.size(); ++i)
    scalars.emplace_back(fmt::format("expert_imbalance/{}", i), record.imbalance[i]);
  return scalars;
}

}  // namespace

Metrics::Metrics(const fs::path& run_dir, std::optional<int64_t> resumed_step, int64_t total_steps,
                 std::optional<int64_t> logging_steps)
    : file_(reopen(run_dir / kMetricsName, resumed_step)),
      size_(file_.size()),
      events_(run_dir / "tensorboard", resumed_step),
      total_steps_(total_steps),
      logging_steps_(logging_steps) {}

void Metrics::append(std::string_view line) {
  file_.write_at(size_, line.data(), line.size());
  size_ += line.size();
}

// A number that isn't finite is written as null.
void Metrics::record_step(const StepRecord& record) {
  nlohmann::ordered_json line{{"step", record.step},
                              {"epoch", record.epoch},
                              {"loss", record.loss},
                              {"grad_norm", record.grad_norm},
                              {"learning_rate", record.learning_rate},
                              {"tokens", record.tokens},
                              {"seconds", record.seconds},
                              {"peak_memory_bytes", record.peak_memory_bytes},
                              {"mfu", record.mfu}};
  for (const auto& [name, value] : record.figures) line[name] = value;
  if (record.loss_scale) line["loss_scale"] = *record.loss_scale;
  if (record.aux_loss) line["aux_loss"] = *record.aux_loss;
  for (const double of_layer : record.imbalance)
    line["expert_imbalance"].push_back(std::round(1e3 * of_layer) / 1e3);
  if (record.skipped) line["skipped"] = true;
  append(line.dump() + "\n");
  events_.add(record.step, scalars_of(record));
  print_progress(record);
}

void Metrics::record_eval(int64_t step, const Figures& figures, bool has_perplexity) {
  const double loss = figures.at("loss");
  nlohmann::ordered_json line{{"step", step}, {"eval_loss", loss}};
  Scalars scalars;
  std::string others = has_perplexity ? fmt::format(", perplexity {:.2f}", std::exp(loss)) : "";
  for (const auto& [name, value] : figures) {
    line["eval_" + name] = value;
    scalars.emplace_back("eval/" + name, value);
    if (name != "loss") others += fmt::format(", {} {:.4f}", name, value);
  }
  append(line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
  events_.add(step, scalars);
  log::info("step {}: held-out loss {:.4f}{}", step, loss, others);
}

void Metrics::print_progress(const StepRecord& record) {
  recent_ = {recent_.steps + 1,
             recent_.tokens + record.tokens,
             recent_.seconds + record.seconds,
             recent_.loss + record.loss,
             recent_.seconds_at_peak + record.mfu * record.seconds,
             recent_.figures};
  for (const char* name : {"accuracy", "margin"}) {
    if (record.figures.contains(name)) recent_.figures[name] += record.figures.at(name);
  }
  const bool due = logging_steps_ ? record.step % *logging_steps_ == 0
                                  : !has_printed_ || recent_.seconds >= kSecondsBetweenLines;
  if (!due && record.step != total_steps_) return;
  const auto steps = static_cast<double>(recent_.steps);
  std::string figures;
  for (const auto& [name, sum] : recent_.figures)
    figures += fmt::format("  {} {:.3f}", name, sum / steps);
  log::info(
      "step {}/{}  epoch {:.2f}  loss {:.4f}{}  grad norm {:.3g}  rate {:.3g}  {} tokens/s  "
      "{}  {} left  MFU {:.1f}%",
      record.step, total_steps_, record.epoch, recent_.loss / steps, figures, record.grad_norm,
      record.learning_rate,
      log::count(std::llround(static_cast<double>(recent_.tokens) / recent_.seconds)),
      log::bytes(record.peak_memory_bytes),
      log::duration(recent_.seconds / steps * static_cast<double>(total_steps_ - record.step)),
      100 * recent_.seconds_at_peak / recent_.seconds);
  recent_ = {};
  has_printed_ = true;
}

}  // namespace riata
