#include "report/chart.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/log.h"

namespace riata {
namespace {

constexpr double kWidth = 520, kHeight = 230;
constexpr double kLeft = 64, kRight = kWidth - 24, kTop = 10, kBottom = kHeight - 26;
constexpr size_t kMostPoints = 300;

struct Bucket {
  double step, mean, low, high;
};

std::vector<Bucket> condense(std::span<const Point> points) {
  const size_t size = (points.size() + kMostPoints - 1) / kMostPoints;
  std::vector<Bucket> buckets;
  for (size_t first = 0; first < points.size(); first += size) {
    const auto part = points.subspan(first, std::min(size, points.size() - first));
    Bucket& bucket = buckets.emplace_back(Bucket{0, 0, INFINITY, -INFINITY});
    for (const auto& [step, value] : part) {
      bucket.step += step / static_cast<double>(part.size());
      bucket.mean += value / static_cast<double>(part.size());
      bucket.low = std::min(bucket.low, value);
      bucket.high = std::max(bucket.high, value);
    }
  }
  return buckets;
}

// Maps values to pixels, with about five ticks at multiples of 1, 2 or 5 times a power of ten.
class Axis {
 public:
  Axis(double low, double high, double low_pixel, double high_pixel)
      : low_(low), high_(high), low_pixel_(low_pixel), high_pixel_(high_pixel) {
    if (high_ - low_ <= std::max(1e-4 * std::abs(high_), 1e-30)) {
      high_ = low_ + (std::abs(low_) > 1e-30 ? 0.1 * std::abs(low_) : 1);
    }
  }

  [[nodiscard]] double operator()(double value) const {
    return low_pixel_ + ((value - low_) / (high_ - low_) * (high_pixel_ - low_pixel_));
  }

  [[nodiscard]] std::vector<double> ticks(double least_gap) const {
    const double rough = (high_ - low_) / 6;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    double gap = 10 * power;
    for (const double factor : {5, 2, 1}) {
      if (factor * power >= rough) gap = factor * power;
    }
    gap = std::max(gap, least_gap);
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low_ / gap)); static_cast<double>(i) * gap <= high_; ++i) {
      values.push_back(static_cast<double>(i) * gap);
    }
    return values;
  }

 private:
  double low_, high_, low_pixel_, high_pixel_;
};

std::string label(double value) {
  return value >= 1000 ? log::count(std::llround(value)) : fmt::format("{:.5g}", value);
}

void add_axes(Markup& svg, const Axis& x, const Axis& y) {
  for (const double value : y.ticks(0)) {
    svg.add(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, y(value), kRight);
    svg.add(R"(<text x="{}" y="{:.1f}" text-anchor="end">{}</text>)", kLeft - 6, y(value) + 4,
            label(value));
  }
  for (const double step : x.ticks(1)) {
    svg.add(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x(step), kBottom + 18,
            label(step));
  }
}

void add_line(Markup& svg, const std::vector<Bucket>& buckets, const Axis& x, const Axis& y) {
  if (buckets.empty()) return;
  Markup means;
  Markup outline;
  for (const Bucket& bucket : buckets) {
    means.add("{:.1f},{:.1f} ", x(bucket.step), y(bucket.mean));
    outline.add("{:.1f},{:.1f} ", x(bucket.step), y(bucket.high));
  }
  for (size_t i = buckets.size(); i-- > 0;) {
    outline.add("{:.1f},{:.1f} ", x(buckets[i].step), y(buckets[i].low));
  }
  // The empty stroke at the end shows a series of one point.
  svg.add(R"(<polygon class="range" points="{}"/><path class="line" d="M{}h0"/>)", outline, means);
}

}  // namespace

// Steps of the golden angle keep any number of hues apart.
std::string colour_of_line(size_t number) {
  return fmt::format("hsl({},70%,{}%)", (210 + 137 * number) % 360, number % 2 == 0 ? 42 : 55);
}

Markup draw(const Chart& chart, double last_step, const std::vector<double>& restarts,
            std::optional<int64_t> exported_step) {
  std::vector<std::vector<Bucket>> lines;
  for (const Series& series : chart.lines) lines.push_back(condense(series));
  const std::vector<Bucket> dots = condense(chart.dots != nullptr ? *chart.dots : Series());
  std::vector<Bucket> all = dots;
  for (const auto& line : lines) all.insert(all.end(), line.begin(), line.end());
  if (all.empty()) return {};
  double low = chart.from_zero ? 0 : INFINITY;
  double high = -INFINITY;
  for (const Bucket& bucket : all) {
    low = std::min(low, bucket.low);
    high = std::max(high, bucket.high);
  }
  const double margin = 0.05 * (high - low);
  const Axis x(0, last_step, kLeft, kRight);
  const Axis y(chart.from_zero ? low : low - margin, high + margin, kBottom, kTop);

  Markup svg;
  add_axes(svg, x, y);
  for (const double step : restarts) {
    svg.add(R"(<path class="restart" d="M{:.1f} {}V{}"/>)", x(step), kTop, kBottom);
  }
  if (exported_step && static_cast<double>(*exported_step) <= last_step) {
    svg.add(R"(<path class="exported" stroke="#2a9d5c" stroke-width="2" d="M{:.1f} {}V{}"/>)",
            x(static_cast<double>(*exported_step)), kTop, kBottom);
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    Markup line;
    add_line(line, lines[i], x, y);
    if (!chart.names.empty()) {
      svg.add(R"(<g class="run" style="--line:{}"><title>{}</title>{}</g>)", colour_of_line(i),
              chart.names[i], line);
    } else if (lines.size() == 1) {
      svg.add("{}", line);
    } else {
      svg.add(R"(<g opacity="{:.2f}"><title>{} {}</title>{}</g>)",
              0.25 + 0.75 * static_cast<double>(i) / static_cast<double>(lines.size() - 1),
              chart.line_name, i, line);
    }
  }
  for (const Bucket& dot : dots) {
    svg.add(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>step {:.0f}: {:.4f}</title></circle>)",
        x(dot.step), y(dot.mean), dot.step, dot.mean);
  }
  return Markup().add(
      R"(<figure><figcaption>{0}</figcaption><svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}">)"
      "{3}</svg></figure>\n",
      chart.title, kWidth, kHeight, svg);
}

}  // namespace riata
