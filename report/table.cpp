#include <temper/core/text.h>
#include <temper/report/html.h>
#include <temper/report/table.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <regex>

namespace temper::report {
namespace {

std::string markdown_text(const std::string& text) {
  std::string safe;
  for (const char letter : printable(text)) {
    if (std::string_view("\\`*_[]<>|&~#$").find(letter) != std::string_view::npos) safe += '\\';
    safe += letter;
  }
  return safe;
}

std::string latex_text(const std::string& text) {
  static const std::map<char, std::string> named{{'\\', "\\textbackslash{}"},
                                                 {'~', "\\textasciitilde{}"},
                                                 {'^', "\\textasciicircum{}"},
                                                 {'<', "\\textless{}"},
                                                 {'>', "\\textgreater{}"},
                                                 {'|', "\\textbar{}"},
                                                 {'[', "{[}"},
                                                 {'*', "{*}"}};
  std::string safe;
  for (const char letter : printable(text)) {
    if (std::string_view("&%$#_{}").find(letter) != std::string_view::npos) safe += '\\';
    safe += named.contains(letter) ? named.at(letter) : std::string(1, letter);
  }
  return std::regex_replace(safe, std::regex("±"), "$$\\pm$$");
}

/// A UTF-8 character takes one column, however many bytes it has.
size_t columns_of(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string text_table(const Rows& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], columns_of(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - columns_of(row[i]), ' ');
      text += i == 0 ? printable(row[i]) + gap : "   " + gap + printable(row[i]);
    }
    text += "\n";
  }
  return text;
}

std::string markdown_table(const Rows& rows, size_t labels) {
  std::string text;
  for (const auto& row : rows) {
    for (const auto& cell : row) text += "| " + markdown_text(cell) + " ";
    text += "|\n";
    if (&row != &rows.front()) continue;
    for (size_t i = 0; i < row.size(); ++i) text += i < labels ? "|---" : "|--:";
    text += "|\n";
  }
  return text;
}

std::string latex_table(Rows rows, size_t labels) {
  std::string text;
  for (auto& row : rows) {
    std::ranges::transform(row, row.begin(), latex_text);
    text += join(row, " & ") + (text.empty() ? " \\\\\n\\hline\n" : " \\\\\n");
  }
  return fmt::format("\\begin{{tabular}}{{{}{}}}\n\\hline\n{}\\hline\n\\end{{tabular}}\n",
                     std::string(labels, 'l'), std::string(rows.front().size() - labels, 'r'),
                     text);
}

std::string csv_table(Rows rows, size_t labels) {
  std::string text;
  for (auto& row : rows) {
    for (size_t i = 0; i < (text.empty() ? row.size() : labels); ++i) row[i] = csv_text(row[i]);
    text += join(row, ",") + "\n";
  }
  return text;
}

std::string html_table(const Rows& rows) {
  std::string text = "<table>";
  for (const auto& row : rows) {
    text += "\n<tr>";
    for (const auto& cell : row)
      text += (&row == &rows.front() ? "<th>" : "<td>") + html::escape(cell);
  }
  return text + "</table>\n";
}

}  // namespace

std::string Table::as(Format format) const {
  if (format == Format::csv) return csv_table(for_csv.empty() ? rows : for_csv, labels);
  if (format == Format::html)
    return html::warnings(warnings) +
           (caption.empty() ? "" : "<p>" + html::escape(caption) + "</p>") + html_table(rows);
  const auto line = [&](const std::string& text) {
    if (format == Format::markdown) return markdown_text(text) + "\n";
    return (format == Format::latex ? "% " : "") + printable(text) + "\n";
  };
  const std::string gap = format == Format::markdown ? "\n" : "";
  auto text = caption.empty() ? "" : line(caption) + gap;
  text += format == Format::text       ? text_table(rows)
          : format == Format::markdown ? markdown_table(rows, labels)
                                       : latex_table(rows, labels);
  for (const auto& warning : warnings) text.append(gap).append(line("warning: " + warning));
  return text;
}

std::array<std::string, 2> mean_and_deviation(const std::vector<double>& values, int decimals) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {count > 0 ? fmt::format("{:.{}f}", mean, decimals) : "",
          count > 1 ? fmt::format("{:.{}f}", std::sqrt(squares / (count - 1)), decimals) : ""};
}

std::string percent(double share) { return fmt::format("{:.2f}%", 100 * share); }

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == 127; }, '?');
  return text;
}

std::string duration_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

std::string csv_text(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + "\"";
}

}  // namespace temper::report
