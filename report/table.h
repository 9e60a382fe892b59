#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace temper::report {

enum class Format : uint8_t { text, markdown, csv, latex, html };

using Rows = std::vector<std::vector<std::string>>;

/// Every cell is plain text, and stays text in every format.
struct Table {
  /// The first is the heading.
  Rows rows;
  /// How many columns name a row. The others hold figures.
  size_t labels = 1;
  std::string caption = {};
  /// CSV has no place for the caption and these.
  std::vector<std::string> warnings = {};
  /// The rows with one number in each cell, where those of `rows` have several.
  Rows for_csv = {};

  std::string as(Format format) const;
};

std::string percent(double share);
/// The mean and the sample deviation as text. Each is empty if there are too few values for it.
std::array<std::string, 2> mean_and_deviation(const std::vector<double>& values, int decimals = 2);

/// "45 s", "12 min" or "3.5 h".
std::string duration_text(double seconds);

/// Without the characters that a terminal would act on.
std::string printable(std::string text);

/// A quoted cell that a spreadsheet will not take for a formula.
std::string csv_text(const std::string& text);

}  // namespace temper::report
