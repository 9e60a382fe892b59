#include <temper/apps/commands/evaluate_parts.h>
#include <temper/apps/reports/html.h>
#include <temper/apps/reports/scoreboard_table.h>

namespace temper::apps {
namespace {

std::vector<Part> one_for_each_norm(const Arguments& arguments,
                                    const std::vector<std::string>& norms) {
  if (!arguments.radii.empty() && arguments.radii.size() != norms.size())
    refuse("--norm lists ", norms.size(),
           " norms, so --eps needs one epsilon for each, in their order");
  if (!arguments.baseline.empty() || !arguments.step_size.empty())
    refuse("--baseline and --step-size are for one norm");
  std::vector<Part> parts;
  for (const auto& norm : norms) {
    if (std::ranges::count(norms, norm) > 1) refuse("--norm lists ", norm, " twice");
    Threat::named(norm);
    Part part{norm, arguments};
    part.arguments.norm = norm;
    if (!arguments.radii.empty()) part.arguments.radii = {arguments.radii[parts.size()]};
    make_plan(part.arguments.settings(norm), {}, !arguments.surrogate.path.empty());
    parts.push_back(part);
  }
  return parts;
}

std::vector<Part> one_for_each_pair(const Arguments& arguments) {
  auto models = arguments.more_models;
  models.insert(models.begin(), arguments.model.path);
  if (models.size() < 2) refuse("--transfer-matrix needs at least two models");
  std::vector<Part> parts;
  for (size_t judged = 0; judged < models.size(); ++judged) {
    if (std::ranges::count(models, models[judged]) > 1) refuse(models[judged], " is given twice");
    for (size_t searched = 0; searched < models.size(); ++searched) {
      Part part{c10::str(judged + 1, "-from-", searched + 1), arguments};
      part.arguments.surrogate = arguments.model;
      part.arguments.surrogate.path = models[searched];
      part.arguments.model.path = models[judged];
      part.arguments.request(part.arguments.model);
      parts.push_back(part);
    }
  }
  return parts;
}

std::string union_csv(const std::vector<StoredEvaluation>& parts, const std::vector<bool>& robust) {
  std::string text = "index,label,clean_prediction,robust";
  for (const auto& part : parts) text += ",robust_in_" + part.folder.filename().string();
  for (size_t i = 0; i < robust.size(); ++i) {
    const auto& sample = parts.front().samples[i];
    text +=
        c10::str("\n", i, ",", sample.label, ",", sample.clean_prediction, robust[i] ? ",1" : ",0");
    for (const auto& part : parts) text += std::isinf(part.samples[i].fails_at) ? ",1" : ",0";
  }
  return text + "\n";
}

void add_union(StoredEvaluation& whole) {
  const auto& first = whole.parts.front().report;
  const auto robust = robust_in_all(whole.parts);
  for (const char* key : {"samples", "clean_accuracy", "clean", "model", "data"})
    whole.report[key] = first.at(key);
  whole.report["union"] = eval::figure(std::ranges::count(robust, true), std::ssize(robust));
  whole.report["robust_accuracy"] = whole.report["union"]["accuracy"].get<double>();
  io::write_atomically(whole.folder / "samples.csv", union_csv(whole.parts, robust));
}

io::OrderedJson write_report(const io::Path& root, const std::vector<std::string>& names,
                             bool is_union) {
  StoredEvaluation whole{root, {{"format", eval::kReportFormat}, {"parts", names}}};
  for (const auto& name : names) {
    const auto& report = whole.parts.emplace_back(StoredEvaluation::read(root / name)).report;
    whole.report["accuracies"][name] = report.at("robust_accuracy");
  }
  if (is_union) add_union(whole);
  const auto board = Scoreboard::of({whole});
  whole.report["warnings"] = board.warnings;
  io::write_atomically(root / "report.html",
                       html::page(is_union ? "Several norms, and their union" : "Transfer matrix",
                                  scoreboard_table(board, "html")));
  io::write_atomically(root / "report.json", eval::to_text(whole.report));
  return whole.report;
}

}  // namespace

std::vector<Part> parts_of(const Arguments& arguments) {
  const auto norms = split(plain_name(arguments.norm));
  if (!arguments.transfer_matrix && !arguments.more_models.empty())
    refuse("'", arguments.more_models.front(),
           "' was not expected: only --transfer-matrix takes several models");
  if (arguments.transfer_matrix && norms.size() > 1) refuse("--transfer-matrix is for one norm");
  if (arguments.transfer_matrix) return one_for_each_pair(arguments);
  return norms.size() > 1 ? one_for_each_norm(arguments, norms) : std::vector<Part>();
}

io::OrderedJson evaluate_parts(Evaluator& evaluator, const Arguments& arguments,
                               std::vector<Part> parts) {
  std::vector<std::string> names;
  std::ranges::transform(parts, std::back_inserter(names), &Part::name);
  const auto root = evaluator.output_folder(arguments);
  std::optional<FolderClaim> claim;
  if (evaluator.group->leads())
    claim.emplace(root, arguments.existing, io::OrderedJson{{"parts", names}});
  io::OrderedJson first_settings;
  for (auto& [name, own] : parts) {
    own.output = root / name;
    if (arguments.transfer_matrix && !first_settings.is_null()) {
      // Other runs may have been trained at other threats.
      own.norm = first_settings["norm"];
      own.radii.clear();
      for (const double eps : first_settings["eps"]) own.radii.push_back(number_text(eps));
    }
    const auto report = evaluator.evaluate(own);
    if (first_settings.is_null()) first_settings = report.at("settings");
  }
  evaluator.command.folder = root;
  return evaluator.group->leads() ? write_report(root, names, !arguments.transfer_matrix)
                                  : io::OrderedJson();
}

}  // namespace temper::apps
