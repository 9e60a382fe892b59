#include <temper/report/curves.h>
#include <temper/report/scoreboard.h>

namespace temper::report {
namespace {

void add_curves(std::span<const eval::Report> reports, const Scoreboard& board,
                std::vector<Panel>& panels) {
  for (const auto& report : reports) {
    add_curves(report.parts, board, panels);
    if (report.robust.empty()) continue;
    auto own = accuracy_panel(report);
    auto& name = own.lines.front().name = report.of.model.name() + ", " + attack_label(report.of);
    const auto conditions = conditions_of(report);
    for (const auto& key : board.differing) {
      if (conditions.contains(key)) name += c10::str(", ", key, " ", conditions.at(key));
    }
    const auto panel = std::ranges::find(panels, own.x_label, &Panel::x_label);
    if (panel == panels.end()) {
      panels.push_back(own);
    } else {
      panel->right = std::max(panel->right, own.right);
      panel->lines.push_back(own.lines.front());
    }
  }
}

}  // namespace

Panel accuracy_panel(const eval::Report& report) {
  const auto norm = report.robust.back().norm();
  const double scale = norm == "Linf" ? 255 : 1;
  Panel panel{norm == "Linf" ? "L∞ radius × 255" : norm + " radius",
              "accuracy (%)",
              0,
              100,
              {{"", {{0, 100 * report.clean_accuracy()}}, report.distances.has_value()}}};
  auto& points = panel.lines.front().points;
  if (!report.distances) {
    for (const auto& figure : report.robust)
      points.emplace_back(scale * figure.eps, 100 * figure.accuracy());
    panel.right = points.back().first;
    return panel;
  }
  const auto& distances = report.samples.distances;
  const auto radii =
      distances.masked_select((distances > 0) & distances.isfinite()).msort() * scale;
  for (const double radius : std::span(radii.const_data_ptr<double>(), radii.numel()))
    points.emplace_back(radius,
                        points.back().second - 100 / static_cast<double>(distances.numel()));
  // A few far samples would squeeze all the others.
  if (radii.numel() > 0) panel.right = radii[radii.numel() * 49 / 50].item<double>();
  return panel;
}

std::string plot(std::span<const eval::Report> reports) {
  std::vector<Panel> panels;
  add_curves(reports, Scoreboard::of(reports), panels);
  if (panels.empty()) refuse("a plot needs an evaluation with an attack");
  return "<?xml version='1.0' encoding='UTF-8'?>\n" + chart(panels);
}

}  // namespace temper::report
