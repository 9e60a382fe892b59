#pragma once

#include <temper/apps/reports/scoreboard.h>

namespace temper::apps {

/// As "text", "markdown", "csv", "latex" or "html". CSV has no place for the warnings.
std::string scoreboard_table(const Scoreboard& board, const std::string& format);

}  // namespace temper::apps
