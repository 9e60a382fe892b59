#pragma once

#include <string>
#include <vector>

/// Pieces of a self-contained page. Every argument but one called `html` is plain text.
namespace temper::apps::html {

std::string escape(std::string_view text);

std::string page(const std::string& title, const std::string& html);

/// A paragraph for each.
std::string warnings(const std::vector<std::string>& texts);

/// The first row is the heading.
std::string table(const std::vector<std::vector<std::string>>& rows);

/// 1, 2 or 5 times a power of ten, for at most six ticks.
double tick_spacing(double span);

struct Series {
  std::string name;
  std::vector<std::pair<double, double>> points;
};

/// The vertical axis runs from 0 to `top`.
std::string line_chart(const std::string& x_label, const std::string& y_label, double top,
                       const std::vector<Series>& lines);

struct Bars {
  std::string name;
  /// From 0 to 1, one for each entry of the legend.
  std::vector<double> shares;
};

std::string bar_chart(const std::vector<std::string>& legend, const std::vector<Bars>& groups);

}  // namespace temper::apps::html
