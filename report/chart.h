#pragma once

#include <string>
#include <utility>
#include <vector>

namespace temper::report {

struct Line {
  /// Lines of one name look alike in every panel, and have one entry in the legend.
  std::string name;
  std::vector<std::pair<double, double>> points = {};
  /// Without it, straight lines join the points, and each has a mark.
  bool is_staircase = false;
};

/// Both axes start at 0, and end at the first tick beyond `right` and `top`.
struct Panel {
  std::string x_label;
  std::string y_label;
  double right;
  double top;
  std::vector<Line> lines = {};
  /// Whether ticks across are whole numbers, as epochs are.
  bool counts = false;
};

/// An SVG element with the panels side by side. One fills a column of a two-column paper.
std::string chart(const std::vector<Panel>& panels);

}  // namespace temper::report
