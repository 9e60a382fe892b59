#include <temper/eval/gate.h>

#include <fmt/format.h>

namespace temper::eval {

void Gate::check_comparable(const Identity& identity) const {
  if (!baseline) return;
  if (baseline->robust.empty())
    refuse("the baseline must be an evaluation of one model in one norm");
  baseline->check_whole();
  if (const auto difference = first_difference(identity, baseline->of, Agreement::conditions);
      !difference.empty())
    refuse("the baseline is not comparable: ", difference, " there");
}

std::vector<std::string> Gate::misses(const Report& report) const {
  std::vector<std::string> lines;
  const auto demand = [&](const std::string& name, double value, double lowest,
                          const std::string& why) {
    const bool is_bound = report.is_partial && name.starts_with("robust");
    if (is_below(value, lowest))
      lines.push_back(
          fmt::format("{} is {}{:.2f}%, {}", name, is_bound ? "at most " : "", 100 * value, why));
  };
  const auto at_least = [&](const char* name, double value, const std::optional<double>& lowest) {
    if (lowest)
      demand(name, value, *lowest, fmt::format("below the minimum of {:.2f}%", 100 * *lowest));
  };
  at_least("clean accuracy", report.clean_accuracy(), min_clean);
  if (report.certification) {
    at_least("certified accuracy", report.certified_accuracy(), min_robust);
  } else {
    at_least("robust accuracy", report.robust_accuracy(), min_robust);
  }
  if (!baseline) return lines;

  const auto near = [&](const std::string& name, const Figure& now, const Figure& before) {
    demand(name, now.accuracy(), before.accuracy() - max_drop,
           fmt::format("more than {:.2f} points below the baseline's {:.2f}%", 100 * max_drop,
                       100 * before.accuracy()));
  };
  near("clean accuracy", report.clean, baseline->clean);
  for (size_t i = 0; i < report.robust.size(); ++i) {
    const auto& [now, before] = std::tie(report.robust[i], baseline->robust.at(i));
    near("robust accuracy at " + now.threat, now, before);
    if (now.certified && before.certified)
      near("certified accuracy at " + now.threat, *now.certified, *before.certified);
  }
  return lines;
}

}  // namespace temper::eval
