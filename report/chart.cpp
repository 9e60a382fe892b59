#include <temper/report/chart.h>
#include <temper/report/html.h>
#include <temper/report/table.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace temper::report {
namespace {

// In points.
constexpr double kPanelWidth = 234;
constexpr double kPanelHeight = 166;
constexpr double kAxesLeft = 34;
constexpr double kAxesRight = 224;
constexpr double kAxesTop = 8;
constexpr double kAxesBottom = 136;
constexpr double kLegendLine = 11;

/// Okabe and Ito's colours, and dashes for print without colour.
std::string stroke_of(size_t line) {
  constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                "#e69f00", "#56b4e9", "#000000"};
  constexpr std::array kDashes{"none", "4 2", "1 1.5", "5 1.5 1 1.5"};
  return fmt::format("color='{}' stroke='currentColor' stroke-width='1.2' stroke-dasharray='{}'",
                     kColours.at(line % kColours.size()), kDashes.at(line % kDashes.size()));
}

std::string svg_text(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     html::escape(printable(text)));
}

struct Axis {
  /// Ticks are 1, 2 or 5 times a power of ten apart, and there are at most seven.
  Axis(double span, double least_spacing) {
    span = span > 0 ? span : 1;
    const double power = std::pow(10, std::floor(std::log10(span / 5)));
    for (const double factor : {10, 5, 2, 1}) {
      if (span / (factor * power) <= 6) spacing = std::max(least_spacing, factor * power);
    }
    ticks = static_cast<int>(std::ceil(span / spacing - 1e-9));
  }
  double share(double value) const { return value / (ticks * spacing); }

  double spacing = 1;
  int ticks;
};

class Axes {
 public:
  explicit Axes(const Panel& panel)
      : across_(panel.right, panel.counts ? 1 : 0), up_(panel.top, 0) {}

  std::string frame(const Panel& panel) const {
    std::string svg;
    for (int tick = 0; tick <= up_.ticks; ++tick) {
      const double value = tick * up_.spacing;
      svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#dddddd' stroke-width='0.5'/>\n",
                         kAxesLeft, y(value), kAxesRight) +
             svg_text(kAxesLeft - 4, y(value) + 3, "end", fmt::format("{:g}", value));
    }
    std::string edges = fmt::format("M{} {}V{}H{}", kAxesLeft, kAxesTop, kAxesBottom, kAxesRight);
    for (int tick = 0; tick <= across_.ticks; ++tick) {
      const double value = tick * across_.spacing;
      edges += fmt::format("M{:.1f} {}v3", x(value), kAxesBottom);
      svg += svg_text(x(value), kAxesBottom + 12, "middle", fmt::format("{:g}", value));
    }
    return svg + "<path d='" + edges + "' fill='none' stroke='#000000' stroke-width='0.6'/>\n" +
           svg_text((kAxesLeft + kAxesRight) / 2, kAxesBottom + 24, "middle", panel.x_label) +
           "<g transform='rotate(-90)'>" +
           svg_text(-(kAxesTop + kAxesBottom) / 2, 10, "middle", panel.y_label) + "</g>\n";
  }

  std::string draw(const Line& line, const std::string& stroke) const {
    std::string path;
    std::string marks;
    for (const auto& [across, up] : line.points) {
      if (across_.share(across) > 1.001) break;
      path += line.is_staircase && !path.empty()
                  ? fmt::format("H{:.2f}V{:.2f}", x(across), y(up))
                  : fmt::format("{}{:.2f} {:.2f}", path.empty() ? 'M' : 'L', x(across), y(up));
      if (!line.is_staircase)
        marks += fmt::format(
            "<circle cx='{:.2f}' cy='{:.2f}' r='1.8' fill='currentColor' stroke='none'/>",
            x(across), y(up));
    }
    if (line.is_staircase) path += fmt::format("H{}", kAxesRight);
    return fmt::format("<g {}><path d='{}' fill='none'/>{}</g>\n", stroke, path, marks);
  }

 private:
  double x(double value) const { return std::lerp(kAxesLeft, kAxesRight, across_.share(value)); }
  double y(double value) const { return std::lerp(kAxesBottom, kAxesTop, up_.share(value)); }

  Axis across_;
  Axis up_;
};

}  // namespace

std::string chart(const std::vector<Panel>& panels) {
  std::vector<std::string> names;
  std::string svg;
  double width = 0;
  for (const Panel& panel : panels) {
    const Axes axes(panel);
    svg += fmt::format("<g transform='translate({} 0)'>\n", width) + axes.frame(panel);
    for (const Line& line : panel.lines) {
      if (std::ranges::count(names, line.name) == 0) names.push_back(line.name);
      svg += axes.draw(line, stroke_of(std::ranges::find(names, line.name) - names.begin()));
    }
    svg += "</g>\n";
    width += kPanelWidth;
  }
  double height = kPanelHeight;
  for (size_t i = 0; i < names.size() && !names[i].empty(); ++i, height += kLegendLine) {
    constexpr double kLetterWidth = 4.6;
    svg += fmt::format("<path d='M{} {}h18' {}/>", kAxesLeft, height + 5, stroke_of(i)) +
           svg_text(kAxesLeft + 23, height + 8, "start", names[i]);
    width = std::max(width, kAxesLeft + 23 + kLetterWidth * static_cast<double>(names[i].size()));
  }
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0:.0f}pt' height='{1:.0f}pt' "
      "viewBox='0 0 {0:.0f} {1:.0f}' font-family='Helvetica, Arial, sans-serif' font-size='8'>\n"
      "<rect width='100%' height='100%' fill='#ffffff'/>\n{2}</svg>\n",
      width, height + 3, svg);
}

}  // namespace temper::report
