#include <temper/report/comparison.h>
#include <temper/report/curves.h>
#include <temper/report/scoreboard.h>

#include <ranges>
#include <set>

namespace temper::report {
namespace {

void add_curves(std::span<const eval::Report> reports, const Scoreboard& board, bool over_seeds,
                std::vector<Panel>& panels) {
  for (const auto& report : reports) {
    add_curves(report.parts, board, over_seeds, panels);
    if (report.robust.empty()) continue;
    auto own = accuracy_panel(report);
    auto name = (over_seeds ? board.name_over_seeds(report.of) : report.of.model.name()) + ", " +
                attack_label(report.of);
    const auto conditions = conditions_of(report);
    for (const auto& key : over_seeds ? board.differing_beyond_seeds() : board.differing) {
      if (conditions.contains(key)) name += c10::str(", ", key, " ", conditions.at(key));
    }
    for (Line& line : own.lines) line.name = name + (line.name.empty() ? "" : ", ") + line.name;
    const auto panel = std::ranges::find(panels, own.x_label, &Panel::x_label);
    if (panel == panels.end()) {
      panels.push_back(own);
    } else {
      panel->right = std::max(panel->right, own.right);
      std::ranges::copy(own.lines, std::back_inserter(panel->lines));
    }
  }
}

/// Replaces the lines of one name by their mean.
void average_namesakes(Panel& panel) {
  std::vector<Line> means;
  for (const Line& line : panel.lines) {
    const auto count = static_cast<double>(std::ranges::count(panel.lines, line.name, &Line::name));
    auto mean = std::ranges::find(means, line.name, &Line::name);
    if (mean == means.end()) {
      mean = means.insert(mean, line);
      for (auto& point : mean->points) point.second = 0;
    }
    if (!std::ranges::equal(std::views::keys(line.points), std::views::keys(mean->points)))
      refuse("the curves of ", line.name, " have their points at other places, and so no mean");
    for (size_t i = 0; i < line.points.size(); ++i)
      mean->points[i].second += line.points[i].second / count;
  }
  panel.lines = std::move(means);
}

/// Each step has the share that is proven up to its far end. The steps lie at the same radii for
/// every seed.
Line certified_line(const eval::Report& report, double scale, double end) {
  constexpr int kSteps = 200;
  std::set<double> radii;
  for (int step = 0; step <= kSteps; ++step) radii.insert(end * step / kSteps);
  for (const auto& figure : report.robust) radii.insert(figure.eps);
  Line line{"certified", {}, /*is_staircase=*/true};
  for (const double radius : radii) {
    if (!line.points.empty())
      line.points.back().second =
          100 * eval::Figure::of(report.samples.certified_radii > radius).accuracy();
    line.points.emplace_back(scale * radius, 0);
  }
  return line;
}

std::string svg_file(std::vector<Panel> panels, bool over_seeds) {
  if (over_seeds) std::ranges::for_each(panels, average_namesakes);
  return "<?xml version='1.0' encoding='UTF-8'?>\n" + chart(panels);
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
    if (!report.certification) return panel;
    panel.lines.front().name = "under attack";
    const auto& smoothing = report.of.settings.smoothing.value();
    const double most = smoothing.radius(smoothing.draws, smoothing.draws) /
                        eval::l2_per_unit(Threat::named(report.of.settings.norm),
                                          c10::multiply_integers(report.read.shape));
    if (report.samples.certified_radii.defined())
      panel.lines.push_back(certified_line(report, scale, most));
    if (smoothing.stops_early != true) panel.right = scale * most;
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

std::string plot(std::span<const eval::Report> reports, bool over_seeds) {
  std::vector<Panel> panels;
  add_curves(reports, Scoreboard::of(reports), over_seeds, panels);
  if (panels.empty()) refuse("a plot needs an evaluation with an attack");
  return svg_file(panels, over_seeds);
}

std::string plot(std::span<const train::Run> runs, bool over_seeds) {
  std::vector<Panel> panels{{"epoch", "clean validation accuracy (%)", 0, 100, {}, true},
                            {"epoch", "robust validation accuracy (%)", 0, 100, {}, true},
                            {"epoch", "training loss", 0, 0, {}, true}};
  const auto labels = labels_of(runs);
  for (size_t i = 0; i < runs.size(); ++i) {
    for (Panel& panel : panels) {
      panel.lines.push_back(
          {over_seeds ? labels[i] : c10::str(labels[i], ", seed ", runs[i].recipe.seed)});
      panel.right = std::max(panel.right, static_cast<double>(runs[i].history.epochs.size()));
    }
    for (double epoch = 0; const auto& record : runs[i].history.epochs) {
      ++epoch;
      if (std::isfinite(record.train_loss)) {
        panels[2].lines.back().points.emplace_back(epoch, record.train_loss);
        panels[2].top = std::max(panels[2].top, record.train_loss);
      }
      if (record.validation.empty()) continue;
      panels[0].lines.back().points.emplace_back(epoch,
                                                 100 * record.validation.front().clean_share());
      panels[1].lines.back().points.emplace_back(epoch,
                                                 100 * record.validation.front().robust_share());
    }
  }
  std::erase_if(panels, [](const Panel& panel) {
    return std::ranges::all_of(panel.lines, [](const Line& line) { return line.points.empty(); });
  });
  if (panels.empty()) refuse("a plot needs a run with an epoch");
  return svg_file(panels, over_seeds);
}

}  // namespace temper::report
