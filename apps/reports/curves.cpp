#include <temper/apps/reports/curves.h>
#include <temper/apps/reports/html.h>
#include <temper/apps/reports/scoreboard.h>
#include <temper/apps/reports/tables.h>

#include <fmt/format.h>

namespace temper::apps {
namespace {

// In points. One panel fills a column of a two-column paper.
constexpr double kPanelWidth = 234;
constexpr double kPanelHeight = 166;
constexpr double kAxesLeft = 34;
constexpr double kAxesRight = 224;
constexpr double kAxesTop = 8;
constexpr double kAxesBottom = 136;
constexpr double kLegendLine = 11;

struct Curve {
  std::string name;
  std::string norm;
  bool is_staircase;
  /// Radii, and accuracies in percent.
  std::vector<std::pair<double, double>> points;
  /// How far to the right it has to be shown.
  double reach;
};

Curve curve_of(const StoredEvaluation& evaluation) {
  const auto& report = evaluation.report;
  const std::string threat = report.at("curve").back().at("threat");
  const auto norm = threat.substr(0, threat.rfind(' '));
  const double scale = norm == "Linf" ? 255 : 1;
  Curve curve{evaluation.model_name() + ", " + attack_label(evaluation),
              norm,
              report.contains("distances"),
              {{0, 100 * report.at("clean_accuracy").get<double>()}},
              0};
  if (!curve.is_staircase) {
    for (const auto& point : report["curve"])
      curve.points.emplace_back(scale * point.at("eps").get<double>(),
                                100 * point.at("accuracy").get<double>());
    curve.reach = curve.points.back().first;
    return curve;
  }
  std::vector<double> radii;
  for (const auto& sample : evaluation.samples) {
    if (sample.distance > 0 && std::isfinite(sample.distance))
      radii.push_back(scale * sample.distance);
  }
  std::ranges::sort(radii);
  for (const double radius : radii)
    curve.points.emplace_back(
        radius, curve.points.back().second - 100 / static_cast<double>(evaluation.samples.size()));
  // A few far samples would squeeze all the others.
  curve.reach = radii.empty() ? 0 : radii[radii.size() * 49 / 50];
  return curve;
}

void add_curves(const std::vector<StoredEvaluation>& evaluations, const Scoreboard& board,
                std::vector<Curve>& curves) {
  for (const auto& evaluation : evaluations) {
    add_curves(evaluation.parts, board, curves);
    if (evaluation.samples.empty()) continue;
    auto& name = curves.emplace_back(curve_of(evaluation)).name;
    const auto conditions = Scoreboard::of({evaluation}).rows.front().conditions;
    for (const auto& key : board.differing) {
      if (conditions.contains(key)) name += c10::str(", ", key, " ", conditions.at(key));
    }
  }
}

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

class Panel {
 public:
  explicit Panel(double reach)
      : spacing_(html::tick_spacing(reach)),
        right_(std::ceil(reach / spacing_ - 1e-9) * spacing_) {}

  std::string axes(const std::string& norm) const {
    std::string svg;
    for (int accuracy = 0; accuracy <= 100; accuracy += 20) {
      svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#dddddd' stroke-width='0.5'/>\n",
                         kAxesLeft, down(accuracy), kAxesRight) +
             svg_text(kAxesLeft - 4, down(accuracy) + 3, "end", std::to_string(accuracy));
    }
    std::string frame = fmt::format("M{} {}V{}H{}", kAxesLeft, kAxesTop, kAxesBottom, kAxesRight);
    for (int tick = 0; tick * spacing_ <= right_ * 1.001; ++tick) {
      frame += fmt::format("M{:.1f} {}v3", across(tick * spacing_), kAxesBottom);
      svg += svg_text(across(tick * spacing_), kAxesBottom + 12, "middle",
                      fmt::format("{:g}", tick * spacing_));
    }
    return svg + "<path d='" + frame + "' fill='none' stroke='#000000' stroke-width='0.6'/>\n" +
           svg_text((kAxesLeft + kAxesRight) / 2, kAxesBottom + 24, "middle",
                    norm == "Linf" ? "L∞ radius × 255" : norm + " radius") +
           "<g transform='rotate(-90)'>" +
           svg_text(-(kAxesTop + kAxesBottom) / 2, 10, "middle", "accuracy (%)") + "</g>\n";
  }

  std::string line(const Curve& curve, const std::string& stroke) const {
    std::string path;
    std::string marks;
    for (const auto& [radius, accuracy] : curve.points) {
      if (radius > right_ * 1.001) break;
      const auto [x, y] = std::pair(across(radius), down(accuracy));
      path += curve.is_staircase && !path.empty()
                  ? fmt::format("H{:.2f}V{:.2f}", x, y)
                  : fmt::format("{}{:.2f} {:.2f}", path.empty() ? 'M' : 'L', x, y);
      if (!curve.is_staircase)
        marks += fmt::format(
            "<circle cx='{:.2f}' cy='{:.2f}' r='1.8' fill='currentColor' stroke='none'/>", x, y);
    }
    if (curve.is_staircase) path += fmt::format("H{}", kAxesRight);
    return fmt::format("<g {}><path d='{}' fill='none'/>{}</g>\n", stroke, path, marks);
  }

 private:
  double across(double radius) const { return std::lerp(kAxesLeft, kAxesRight, radius / right_); }
  static double down(double accuracy) { return std::lerp(kAxesBottom, kAxesTop, accuracy / 100); }

  double spacing_;
  double right_;
};

}  // namespace

std::string curves_svg(const std::vector<StoredEvaluation>& evaluations) {
  std::vector<Curve> curves;
  add_curves(evaluations, Scoreboard::of(evaluations), curves);
  if (curves.empty()) refuse("--plot needs an evaluation with an attack");
  std::vector<std::string> names;
  std::vector<std::string> norms;
  for (const auto& curve : curves) {
    if (std::ranges::count(names, curve.name) == 0) names.push_back(curve.name);
    if (std::ranges::count(norms, curve.norm) == 0) norms.push_back(curve.norm);
  }

  std::string svg;
  double width = 0;
  for (const auto& norm : norms) {
    double reach = 0;
    for (const auto& curve : curves) reach = std::max(reach, curve.norm == norm ? curve.reach : 0);
    const Panel panel(reach > 0 ? reach : 1);
    svg += fmt::format("<g transform='translate({} 0)'>\n", width) + panel.axes(norm);
    for (const auto& curve : curves) {
      if (curve.norm == norm)
        svg += panel.line(curve, stroke_of(std::ranges::find(names, curve.name) - names.begin()));
    }
    svg += "</g>\n";
    width += kPanelWidth;
  }
  double height = kPanelHeight;
  for (size_t i = 0; i < names.size(); ++i, height += kLegendLine) {
    constexpr double kLetterWidth = 4.6;
    svg += fmt::format("<path d='M{} {}h18' {}/>", kAxesLeft, height + 5, stroke_of(i)) +
           svg_text(kAxesLeft + 23, height + 8, "start", names[i]);
    width = std::max(width, kAxesLeft + 23 + kLetterWidth * static_cast<double>(names[i].size()));
  }
  return fmt::format(
      "<?xml version='1.0' encoding='UTF-8'?>\n<svg xmlns='http://www.w3.org/2000/svg' "
      "width='{0:.0f}pt' "
      "height='{1:.0f}pt' viewBox='0 0 {0:.0f} {1:.0f}' font-family='Helvetica, Arial, sans-serif' "
      "font-size='8'>\n<rect width='100%' height='100%' fill='#ffffff'/>\n{2}</svg>\n",
      width, height + 3, svg);
}

}  // namespace temper::apps
