#include <temper/apps/reports/tables.h>
#include <temper/core/text.h>

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace temper::apps {

std::string percent(double share) { return fmt::format("{:.2f}%", 100 * share); }

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter == 127; }, '?');
  return text;
}

std::string text_table(const Rows& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    text += fmt::format("{:<{}}", printable(row[0]), widths[0]);
    for (size_t i = 1; i < row.size(); ++i)
      text += fmt::format("{:>{}}", printable(row[i]), widths[i] + 3);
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

std::string latex_table(const Rows& rows, size_t labels) {
  std::string text;
  for (const auto& row : rows)
    text += join(row, " & ") + (text.empty() ? " \\\\\n\\hline\n" : " \\\\\n");
  return fmt::format("\\begin{{tabular}}{{{}{}}}\n\\hline\n{}\\hline\n\\end{{tabular}}\n",
                     std::string(labels, 'l'), std::string(rows.front().size() - labels, 'r'),
                     text);
}

std::string markdown_text(const std::string& text) {
  std::string safe;
  for (const char letter : printable(text)) {
    if (std::string_view("\\`*_[]<>|&~#$").find(letter) != std::string_view::npos) safe += '\\';
    safe += letter;
  }
  return safe;
}

std::string csv_text(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + "\"";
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
  return safe;
}

}  // namespace temper::apps
