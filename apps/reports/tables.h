#pragma once

#include <string>
#include <vector>

namespace temper::apps {

/// The first is the heading.
using Rows = std::vector<std::vector<std::string>>;

std::string percent(double share);

/// Without the characters that a terminal would act on.
std::string printable(std::string text);

/// In aligned columns.
std::string text_table(const Rows& rows);

/// The first `labels` columns stand to the left.
std::string markdown_table(const Rows& rows, size_t labels);
/// The same of cells that are LaTeX already.
std::string latex_table(const Rows& rows, size_t labels);
/// Text that Markdown shows as it is.
std::string markdown_text(const std::string& text);
/// A quoted cell that a spreadsheet will not take for a formula.
std::string csv_text(const std::string& text);

/// Text that LaTeX prints as it is.
std::string latex_text(const std::string& text);

}  // namespace temper::apps
