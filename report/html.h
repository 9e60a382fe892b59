#pragma once

#include <string>
#include <vector>

/// Pieces of a self-contained page. Every argument but one called `html` is plain text.
namespace temper::report::html {

std::string escape(std::string_view text);

std::string page(const std::string& title, const std::string& html);

/// A paragraph for each.
std::string warnings(const std::vector<std::string>& texts);

struct Bars {
  std::string name;
  /// From 0 to 1, one for each entry of the legend.
  std::vector<double> shares;
};

std::string bar_chart(const std::vector<std::string>& legend, const std::vector<Bars>& groups);

}  // namespace temper::report::html
