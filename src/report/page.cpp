#include "report/page.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <numeric>

#include "base/log.h"
#include "report/chart.h"
#include "report/score_files.h"
#include "report/style.h"

namespace riata {
namespace {

constexpr size_t kLongestSample = 2000;  // in bytes

std::string date(std::time_t time) {
  std::tm parts{};
  std::array<char, 64> text{};
  if (gmtime_r(&time, &parts) == nullptr) return "";
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S UTC", &parts)};
}

std::string rounded(double value) { return log::count(std::llround(value)); }

bool is_unfinished(const RunFiles& run) {
  return !run.launches.empty() && run.launches.back().outcome != Launch::kFinished;
}

Markup status(const RunFiles& run) {
  if (run.launches.empty()) return {};
  const Launch& last = run.launches.back();
  if (!last.outcome.empty()) return Markup().add("Training has {}.", last.outcome);
  return Markup().add("Training has not finished; its last sign of life was at {}.",
                      date(last.updated));
}

Markup headline_figures(const RunFiles& run) {
  const History& history = run.history;
  Markup list;
  const auto add = [&](std::string_view name, const std::string& value) {
    list.add("<div><dt>{}</dt><dd>{}</dd></div>", name, value);
  };
  if (history.seconds == 0) return {};
  const int64_t total = run.launches.empty() ? 0 : run.launches.back().total_steps;
  add("Steps", log::count(history.last_step) + (total > 0 ? " of " + log::count(total) : ""));
  if (!history.loss.empty()) add("Last loss", fmt::format("{:.4f}", history.loss.back().value));
  if (!history.eval_loss.empty()) {
    add("Held-out loss", fmt::format("{:.4f}", history.eval_loss.back().value));
  }
  add("Tokens", rounded(history.tokens));
  add("Tokens a second", rounded(history.tokens / history.seconds));
  add("Time in steps", log::duration(history.seconds));
  if (run.exported_step) add("Exported step", log::count(*run.exported_step));
  if (history.last_step > 0 && total > history.last_step && is_unfinished(run)) {
    const double done = static_cast<double>(history.last_step) / static_cast<double>(total);
    add("Time left", log::duration(history.seconds * ((1 / done) - 1)));
  }
  if (history.skipped_steps > 0) add("Skipped steps", log::count(history.skipped_steps));
  return Markup().add("<dl>{}</dl>", list);
}

Markup charts(const RunFiles& run) {
  const History& history = run.history;
  std::vector<double> restarts;
  for (const Launch& launch : run.launches) {
    if (launch.from_step > 0) restarts.push_back(static_cast<double>(launch.from_step));
  }
  const std::string_view loss = history.eval_loss.empty() ? "Loss" : "Loss (dots: held-out)";
  const auto last_step = static_cast<double>(history.last_step);
  // Only a choice among steps is worth a mark.
  const auto exported = run.exported_step < history.last_step ? run.exported_step : std::nullopt;
  Markup figures = draw({loss, {&history.loss, 1}, &history.eval_loss, /*from_zero=*/false},
                        last_step, restarts, exported);
  for (const auto& [key, series] : history.figures) {
    const bool is_held_out = key.starts_with("eval_");
    const std::string name = is_held_out ? key.substr(key.find('_') + 1) : key;
    if (is_held_out && history.figures.contains(name)) continue;
    const auto dots = history.figures.find("eval_" + name);
    const bool has_dots = dots != history.figures.end();
    const std::string title = name + (has_dots ? " (dots: held-out)" : "");
    figures.add("{}", draw({title,
                            {&series, is_held_out ? 0U : 1U},
                            has_dots ? &dots->second : nullptr,
                            /*from_zero=*/false},
                           last_step, restarts, exported));
  }
  for (const Chart& chart :
       {Chart{"Learning rate", {&history.learning_rate, 1}},
        Chart{"Gradient norm, before clipping", {&history.grad_norm, 1}},
        Chart{"Tokens a second", {&history.tokens_a_second, 1}},
        Chart{"Peak memory of any rank, GiB", {&history.memory_gib, 1}},
        Chart{.title = "Tokens of the busiest expert over the mean (pale: early layers)",
              .lines = history.imbalance,
              .line_name = "expert layer"}}) {
    figures.add("{}", draw(chart, last_step, restarts));
  }
  if (figures.empty()) return {};
  return Markup().add(R"(<p class="note">By step.{}{}</p><div class="charts">{}</div>)",
                      restarts.empty() ? "" : " A dashed line marks a restart.",
                      exported ? " The green line marks the exported step." : "", figures);
}

double total_of(const WorkSeconds& seconds) { return std::reduce(seconds.begin(), seconds.end()); }

// Of the last launch that got as far as a step.
Markup ranks_times(const std::vector<Launch>& launches) {
  const auto launch = std::find_if(launches.rbegin(), launches.rend(), [](const Launch& each) {
    return !each.ranks.empty() && total_of(each.ranks[0].seconds) > 0;
  });
  if (launch == launches.rend()) return {};
  Markup rows;
  WorkSeconds mean_shares{};
  for (size_t number = 0; number < launch->ranks.size(); ++number) {
    const RankTime& rank = launch->ranks[number];
    const double percent = total_of(rank.seconds) / 100;
    Markup bar;
    for (size_t i = 0; i < kWorkNames.size(); ++i) {
      bar.add(R"(<span class="{0}" style="width:{1:.2f}%" title="{0}: {2:.2f} s"></span>)",
              kWorkNames[i], rank.seconds[i] / percent, rank.seconds[i]);
      mean_shares[i] += rank.seconds[i] / percent / static_cast<double>(launch->ranks.size());
    }
    rows.add(R"(<tr><td>rank {} on {}<td><div class="bar">{}</div><td>waits {:.0f}%)", number,
             rank.host, bar, rank.seconds[static_cast<size_t>(Work::kWaiting)] / percent);
  }
  Markup legend;
  for (size_t i = 0; i < kWorkNames.size(); ++i) {
    legend.add(R"(<span><span class="key {0}"></span>{0} {1:.0f}%</span>)", kWorkNames[i],
               mean_shares[i]);
  }
  return Markup().add(
      R"(<p class="note">In launch {}. Waiting is communication that compute didn't hide, and time )"
      R"(lost to slower ranks.</p><p class="legend">{}</p><table class="ranks">{}</table>)",
      launches.rend() - launch, legend, rows);
}

Markup launches_table(const std::vector<Launch>& launches) {
  if (launches.empty()) return {};
  Markup rows;
  for (size_t i = 0; i < launches.size(); ++i) {
    const Launch& launch = launches[i];
    const std::string_view unknown = i + 1 < launches.size() ? "killed, or failed" : "none yet";
    rows.add("<tr><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}", i + 1, date(launch.started),
             launch.job, launch.layout, log::count(launch.from_step), log::count(launch.step),
             launch.outcome.empty() ? unknown : launch.outcome);
  }
  return Markup().add(
      "<table><tr><th>Launch<th>Started<th>Slurm job<th>Layout<th>From step<th>Last seen at"
      "<th>Outcome{}</table>",
      rows);
}

// In the order of the table's columns.
std::vector<const Evaluation*> evaluations_of(const RunFiles& run) {
  if (!run.evaluation) return {};
  std::vector<const Evaluation*> columns;
  if (run.evaluation_before) columns.push_back(&*run.evaluation_before);
  columns.push_back(&*run.evaluation);
  for (const Evaluation& other : run.other_test_sets) columns.push_back(&other);
  return columns;
}

Markup scores(const RunFiles& run) {
  const std::vector<const Evaluation*> evaluations = evaluations_of(run);
  if (evaluations.empty()) return {};
  Markup rows;
  if (run.evaluation_before) rows.add("<tr><th><th>Before training<th>After");
  if (!run.other_test_sets.empty()) {
    rows.add("<tr><th>test set");
    for (const Evaluation* each : evaluations) rows.add("<td>{}", each->test_set);
  }
  for (const auto& [name, latest] : run.evaluation->scores) {
    rows.add("<tr><th>{}", name);
    for (const Evaluation* each : evaluations) {
      rows.add("<td>");
      for (const auto& [other, value] : each->scores) {
        if (other == name) rows.add("{:.{}f}", value, decimals_of(name));
      }
    }
  }
  return Markup().add(R"(<p class="note">Of {}.{}</p><table>{}</table>)", run.evaluation->model,
                      is_unfinished(run) ? " They may be older than the steps above." : "", rows);
}

std::string shortened(const std::string& text) {
  return text.size() <= kLongestSample ? text : text.substr(0, kLongestSample) + "…";
}

Markup samples(const RunFiles& run) {
  if (!run.evaluation || run.evaluation->samples.empty()) return {};
  const std::vector<Sample>& after = run.evaluation->samples;
  const bool compares =
      run.evaluation_before && std::ranges::equal(run.evaluation_before->samples, after, {},
                                                  &Sample::reference, &Sample::reference);
  Markup rows;
  for (size_t i = 0; i < after.size(); ++i) {
    rows.add("<tr><td>{}<td>{}", shortened(after[i].prompt), shortened(after[i].reference));
    if (compares) rows.add("<td>{}", shortened(run.evaluation_before->samples[i].prediction));
    rows.add("<td>{}", shortened(after[i].prediction));
  }
  return Markup().add(
      R"(<p class="note">The first {} of predictions.jsonl.</p>)"
      R"(<table class="samples"><tr><th>Prompt<th>Reference{}<th>Prediction{}</table>)",
      after.size(), compares ? Markup().add("<th>Before training") : Markup(), rows);
}

Markup warnings(const RunFiles& run) {
  Markup items;
  for (const std::string& loss : run.losses) items.add("<li>{}", loss);
  return items.empty() ? Markup() : Markup().add("<ul>{}</ul>", items);
}

Markup made_from(const RunFiles& run) {
  Markup rows;
  for (const auto& [name, value] : run.made_from) rows.add("<tr><th>{}<td>{}", name, value);
  if (rows.empty()) return {};
  return Markup().add("<details><summary>run.json</summary><table>{}</table></details>", rows);
}

}  // namespace

Markup begin_page(const std::string& title, const Markup& note) {
  return Markup().add(
      R"(<!doctype html><html lang="en"><meta charset="utf-8">)"
      R"(<meta http-equiv="Content-Security-Policy" )"
      R"(content="default-src 'none'; style-src 'unsafe-inline'">)"
      R"(<meta name="viewport" content="width=device-width"><title>{0} - Riata</title>)"
      R"(<style>{1}</style><h1>{0}</h1><p>{2} <span class="note">Reported at {3}.</span></p>)",
      title, kStyle, note, date(std::time(nullptr)));
}

void add_section(Markup& page, std::string_view title, const Markup& content) {
  if (!content.empty()) page.add("\n<h2>{}</h2>\n{}\n", title, content);
}

void write_report(const fs::path& run_dir, const fs::path& model) {
  const RunFiles run(run_dir, model);
  Markup page = begin_page(fs::canonical(run_dir).filename(), status(run));
  page.add("{}", headline_figures(run));
  add_section(page, "Warnings", warnings(run));
  add_section(page, "Training", charts(run));
  add_section(page, "Where each rank's time goes", ranks_times(run.launches));
  add_section(page, "Launches and restarts", launches_table(run.launches));
  add_section(page, "Scores", scores(run));
  add_section(page, "Sample predictions", samples(run));
  add_section(page, "Made from", made_from(run));
  if (!run.recipe.empty()) {
    add_section(page, "Options",
                Markup().add("<details><summary>recipe.toml</summary><pre>{}</pre>"
                             "</details>",
                             run.recipe));
  }
  const fs::path path = run_dir / "report.html";
  write_file_atomically(path, page.html());
  log::info("wrote {}", path.string());
  for (const std::string& loss : run.losses) log::write_warning(loss);
}

}  // namespace riata
