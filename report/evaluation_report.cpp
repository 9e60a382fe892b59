#include <temper/report/evaluation_report.h>
#include <temper/report/json.h>
#include <temper/report/scoreboard.h>

#include <fmt/format.h>

namespace temper::report {
namespace {

using attacks::SampleResult;
using eval::Evaluation;

std::string interval_text(const std::array<double, 2>& ends) {
  return fmt::format("{:.1f} to {:.1f}", 100 * ends[0], 100 * ends[1]);
}

Rows figure_rows(const eval::Report& report) {
  Rows rows{{fmt::format("{} samples", report.clean.samples), "correct", "accuracy", "95% interval",
             "passes"}};
  const auto add = [&](const std::string& name, const eval::Figure& figure,
                       std::optional<int64_t> passes = {}) {
    rows.push_back({name, std::to_string(figure.correct), percent(figure.accuracy()),
                    interval_text(figure.interval()), passes ? std::to_string(*passes) : ""});
  };
  add("clean", report.clean);
  if (report.certification)
    add("clean, without abstaining",
        {report.clean.correct - report.certification->abstentions, report.clean.samples});
  for (const auto& figure : report.robust) {
    std::optional<int64_t> passes;
    for (const auto& attack : figure.attacks) {
      if (report.passes) passes = passes.value_or(0) + attack.passes.value_or(0);
    }
    if (figure.certified) {
      add("certified at " + figure.threat, *figure.certified);
      add("  under attack", figure, passes);
      continue;
    }
    for (const auto& attack : figure.attacks) {
      if (figure.attacks.size() > 1 && attack.left && !(report.is_partial && attack.attacked == 0))
        add("  after " + attack.name, *attack.left, attack.passes);
    }
    add("robust at " + figure.threat + (report.is_partial ? ", at most" : ""), figure, passes);
  }
  if (const auto& published = report.published) {
    const auto samples = published->samples.empty() ? "all 10000" : published->samples;
    rows.push_back(
        {"RobustBench, " + samples + ": clean", "", percent(published->clean_accuracy), "", ""});
    if (published->robust_accuracy)
      rows.push_back({"  AutoAttack at " + published->threat, "",
                      percent(*published->robust_accuracy), "", ""});
  }
  return rows;
}

std::vector<std::string> triage_remarks(const eval::Report& report) {
  std::vector<std::string> lines;
  for (const auto& figure : report.robust) {
    if (!figure.triage) continue;
    const auto& [near_misses, audited, audit_successes, fallback] = *figure.triage;
    const auto audit = audited == 0 ? ""
                                    : fmt::format(", and the audit broke {} of {} samples",
                                                  audit_successes, audited);
    if (near_misses > 0)
      lines.push_back(fmt::format("At {}, {} near misses had apgd-ce and square{}.", figure.threat,
                                  near_misses, audit));
    if (!fallback.empty())
      lines.push_back(
          fmt::format("Since {}, every sample that was left at {} had all of AutoAttack.", fallback,
                      figure.threat));
  }
  return lines;
}

/// Empty for a sample that has attacks left.
const char* robust_cell(const eval::SampleFigures& samples, int64_t index) {
  if (samples.unfinished.defined() && samples.unfinished[index].item<bool>()) return "";
  return std::isinf(samples.fails_at[index].item<double>()) ? "1" : "0";
}

Rows corruption_rows(const eval::CorruptionFigures& figures) {
  Rows rows{
      {c10::str(figures.samples_in_cell, " images at severity"), "1", "2", "3", "4", "5", "mean"}};
  auto all = figures.rows;
  all.push_back(figures.mean);
  for (const auto& each : all) {
    auto& row = rows.emplace_back(1, each.name);
    std::ranges::transform(each.by_severity, std::back_inserter(row), percent);
    row.push_back(percent(each.accuracy));
  }
  return rows;
}

Rows class_rows(const eval::Report& report) {
  Rows rows{{"class", "samples", "clean",
             report.certification ? "under attack"
             : report.is_partial  ? "robust, at most"
                                  : "robust",
             "95% interval"}};
  for (const auto& [label, name, clean, robust] : report.classes)
    rows.push_back({name, std::to_string(clean.samples), percent(clean.accuracy()),
                    percent(robust.accuracy()), interval_text(robust.interval())});
  return rows;
}

}  // namespace

Rows data_rows(const eval::DataSummary& read) {
  constexpr size_t kMostClasses = 12;
  if (read.count == 0) return {};
  std::vector<std::string> classes;
  classes.reserve(read.classes.size());
  for (const auto& name : read.classes) classes.push_back(c10::str(classes.size(), " = ", name));
  Rows rows{{"images", c10::str(read.count, " of ", shape_text(read.shape), ", with pixels from ",
                                read.range[0], " to ", read.range[1], " of 255")},
            {"labels", some_of(classes, kMostClasses)}};
  if (!read.files.empty()) rows.insert(rows.begin(), {"files", some_of(read.files)});
  return rows;
}

Rows heading_rows(const eval::Report& report) {
  const auto model_text = [](const eval::Identity::Model& model) {
    return fmt::format("{} ({})", model.path, model.arch);
  };
  const auto& data = report.of.data;
  Rows rows{
      {"model", model_text(report.of.model)},
      {"data", fmt::format("{}{}({}, {} images of the {} set)", data.path,
                           data.path.empty() ? "" : " ", data.name, data.samples, data.split)}};
  std::ranges::copy(data_rows(report.read), std::back_inserter(rows));
  if (!data.preprocessing.empty()) rows.push_back({"sizing", data.preprocessing});
  if (report.robust.empty()) return rows;
  std::vector<std::string> radii;
  std::ranges::transform(report.of.settings.radii, std::back_inserter(radii), number_text);
  rows.push_back({"threat", report.robust.front().norm() + " " + join(radii)});
  rows.push_back({"attack", report.attack});
  if (const auto& smoothing = report.of.settings.smoothing) {
    rows.push_back({"noise", fmt::format("sigma {}, {}{} draws, alpha {}", smoothing->sigma,
                                         smoothing->stops_early == true ? "up to " : "",
                                         smoothing->draws, smoothing->alpha)});
  }
  rows.push_back({"search", fmt::format("in {}, with each adversarial example confirmed in {}",
                                        report.search_precision, report.confirmation_precision)});
  if (report.of.surrogate) rows.push_back({"from", model_text(*report.of.surrogate)});
  for (const auto& rank : report.execution.devices) {
    if (!rank.card.empty()) rows.push_back({"device", rank.text()});
  }
  return rows;
}

Table figures_table(const eval::Report& report) {
  if (!report.parts.empty()) return Scoreboard::of({&report, 1}, /*allows_partial=*/true).table();
  return {report.corruptions ? corruption_rows(*report.corruptions) : figure_rows(report)};
}

std::vector<std::string> remarks_on(const eval::Report& report) {
  if (const auto& certification = report.certification) {
    return {what_is_certified(report.of.settings.smoothing.value()),
            fmt::format("A sample took {:.0f} draws on average, with the {} that choose its class.",
                        certification->mean_draws, eval::Smoothing::kChoosingDraws)};
  }
  if (!report.distances) return triage_remarks(report);
  return {fmt::format("median {} distance: {}, of {}", report.robust.front().norm(),
                      distance_text(report.distances->median),
                      what_the_median_counts(*report.distances, report.clean.samples)),
          "of the correct samples alone: " + distance_text(report.distances->median_of_correct)};
}

std::string distance_text(double distance) {
  return std::isfinite(distance) ? fmt::format("{:.4g}", distance) : "infinite";
}

std::string results_text(const eval::Report& report) {
  auto text = figures_table(report).as(Format::text);
  if (!report.parts.empty()) return text;
  text.insert(0, report.attack + "\n");
  for (const auto& line : remarks_on(report)) text += line + "\n";
  constexpr size_t kMostClasses = 100;
  if (report.corruptions) {
    text += "95% interval of the mean: " + interval_text(report.corruptions->interval) + "\n";
  } else {
    text +=
        "\n" + (report.classes.size() <= kMostClasses ? Table{class_rows(report)}.as(Format::text)
                                                      : "The report has each class's figures.\n");
  }
  for (const auto& warning : report.warnings) text += "warning: " + printable(warning) + "\n";
  return text;
}

std::string samples_csv(const Evaluation& evaluation, const eval::Report& report,
                        const std::map<int64_t, int64_t>& png_predictions) {
  const auto& dataset = evaluation.job().dataset;
  const auto& plan = evaluation.plan();
  const auto labels = dataset.labels.accessor<int64_t, 1>();
  std::string text =
      "index,file,label,class,clean_prediction,robust,broken_by,eps,prediction,distance,stalled,"
      "png_prediction,distance_kind";
  const auto& votes = evaluation.votes();
  const auto& closeness = report.samples.closeness;
  if (closeness.defined()) text += ",closeness";
  text += votes ? ",votes,draws,certified_radius\n" : "\n";
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const SampleResult& entry = evaluation.results().entries()[i];
    const auto verdict = evaluation.verdict(i);
    std::string its_example =
        std::isinf(report.samples.distances[i].item<double>()) ? ",,,inf" : ",,,";
    if (verdict.stage) {
      const auto eps =
          verdict.robust
              ? ""
              : fmt::to_string(verdict.is_correct() ? plan.threats[verdict.withstood].eps() : 0);
      its_example = fmt::format("{},{},{},{}", plan.stages.at(*verdict.stage).name, eps,
                                entry.prediction, entry.distance);
    }
    const auto file = dataset.images->file(i);
    const char* kind = plan.minimises ? "least found" : "found (not the least)";
    text +=
        fmt::format("{},{},{},{},{},{},{},{},{},{}", i, file.empty() ? "" : csv_text(file),
                    labels[i], csv_text(dataset.class_names.at(labels[i])), entry.clean_prediction,
                    robust_cell(report.samples, i), its_example, entry.bad_gradient,
                    png_predictions.contains(i) ? std::to_string(png_predictions.at(i)) : "",
                    verdict.has_example() ? kind : "");
    if (closeness.defined()) {
      const auto value = closeness[i].item<double>();
      text += std::isnan(value) ? "," : fmt::format(",{:.4f}", value);
    }
    if (votes) {
      text += fmt::format(",{},{},{}", votes->for_label[i].item<int64_t>(),
                          votes->draws[i].item<int64_t>(), votes->radii[i].item<double>());
    }
    text += "\n";
  }
  return text;
}

std::string union_csv(const eval::Report& report) {
  std::string text = "index,label,clean_prediction,robust";
  for (const auto& part : report.parts) text += ",robust_in_" + part.name;
  const auto& samples = report.samples;
  for (int64_t i = 0; i < report.clean.samples; ++i) {
    text += fmt::format("\n{},{},{},{}", i, samples.labels[i].item<int64_t>(),
                        samples.clean_predictions[i].item<int64_t>(), robust_cell(samples, i));
    for (const auto& part : report.parts) text += c10::str(",", robust_cell(part.samples, i));
  }
  return text + "\n";
}

}  // namespace temper::report
