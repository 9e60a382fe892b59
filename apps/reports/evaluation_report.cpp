#include <temper/apps/reports/data_summary.h>
#include <temper/apps/reports/evaluation_report.h>
#include <temper/apps/reports/html.h>
#include <temper/apps/reports/tables.h>
#include <temper/io/digest.h>
#include <temper/io/formats/image.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace temper::apps {
namespace {

using attacks::SampleResult;

std::string interval_text(const io::OrderedJson& figure) {
  return fmt::format("{:.1f} to {:.1f}", 100 * figure["interval"][0].get<double>(),
                     100 * figure["interval"][1].get<double>());
}

Rows figure_rows(const io::OrderedJson& report) {
  Rows rows{{fmt::format("{} samples", report["samples"].get<int64_t>()), "correct", "accuracy",
             "95% interval"}};
  const auto add = [&](const std::string& name, const io::OrderedJson& figure) {
    rows.push_back(
        {name, figure["correct"].dump(), percent(figure["accuracy"]), interval_text(figure)});
  };
  add("clean", report["clean"]);
  for (const auto& point : report["curve"]) {
    if (point["attacks"].size() > 1 && !report.contains("distances")) {
      for (const auto& attack : point["attacks"])
        add("  after " + attack["name"].get<std::string>(), attack);
    }
    add("robust at " + point["threat"].get<std::string>(), point);
  }
  if (!report.contains("published")) return rows;
  const auto& published = report["published"];
  rows.push_back({"RobustBench, " + published.value("samples", "all 10000") + ": clean", "",
                  percent(published["clean_accuracy"]), ""});
  if (published.contains("threat")) {
    rows.push_back({"  AutoAttack at " + published["threat"].get<std::string>(), "",
                    percent(published["robust_accuracy"]), ""});
  }
  return rows;
}

/// Empty unless the attacks have minimised the distance.
std::string median_lines(const io::OrderedJson& report) {
  if (!report.contains("distances")) return {};
  const auto& distances = report["distances"];
  return fmt::format("median {} distance: {}, of {}\nof the correct samples alone: {}\n",
                     distances["norm"].get<std::string>(), distance_text(distances["median"]),
                     distances["median_counts"].get<std::string>(),
                     distance_text(distances["median_of_correct"]));
}

Rows corruption_rows(const io::OrderedJson& report) {
  Rows rows{
      {report["samples_in_cell"].dump() + " images at severity", "1", "2", "3", "4", "5", "mean"}};
  auto all = report["corruptions"];
  all.push_back(report["mean"]);
  for (const auto& each : all) {
    auto& row = rows.emplace_back(1, each["name"]);
    for (const double share : each["by_severity"]) row.push_back(percent(share));
    row.push_back(percent(each["accuracy"]));
  }
  return rows;
}

Rows class_rows(const io::OrderedJson& report) {
  Rows rows{{"class", "samples", "clean", "robust", "95% interval"}};
  for (const auto& each : report["classes"]) {
    rows.push_back({each["name"], each["samples"].dump(), percent(each["clean"]["accuracy"]),
                    percent(each["robust"]["accuracy"]), interval_text(each["robust"])});
  }
  return rows;
}

Rows heading_rows(const io::OrderedJson& description, const eval::Plan& plan) {
  const auto model = [&](const char* key) {
    return fmt::format("{} ({})", description[key]["path"].get<std::string>(),
                       description[key]["arch"].get<std::string>());
  };
  const auto& data = description["data"];
  std::vector<std::string> radii;
  for (const double eps : description["settings"]["eps"]) radii.push_back(number_text(eps));
  Rows rows{
      {"model", model("model")},
      {"data", fmt::format("{} ({}, {} images of the {} set)", data["path"].get<std::string>(),
                           data["name"].get<std::string>(), data["samples"].dump(),
                           data["split"].get<std::string>())},
  };
  const auto read = data_rows(description["read"]);
  rows.insert(rows.end(), read.begin(), read.end());
  if (data.contains("preprocessing")) rows.push_back({"sizing", data["preprocessing"]});
  if (plan.threats.empty()) return rows;
  rows.push_back({"threat", plan.threats.front().ball().name() + " " + join(radii)});
  rows.push_back({"attack", plan.title});
  if (description.contains("precision")) {
    rows.push_back(
        {"search", fmt::format("in {}, with each adversarial example confirmed in {}",
                               description["precision"]["search"].get<std::string>(),
                               description["precision"]["confirmation"].get<std::string>())});
  }
  if (description.contains("transfer_from")) rows.push_back({"from", model("transfer_from")});
  for (const auto& rank : description["run"]["devices"]) {
    if (rank["card"].is_null()) continue;
    rows.push_back(
        {"device", fmt::format("{} ({}, level {})", rank["device"].get<std::string>(),
                               rank["card"].get<std::string>(), rank["level"].get<std::string>())});
  }
  return rows;
}

std::string class_name(const data::Dataset& dataset, double label) {
  if (label < 0) return "NaN logits";
  const auto index = static_cast<size_t>(label);
  return index < dataset.class_names.size() ? dataset.class_names[index] : std::to_string(index);
}

std::string picture(const at::Tensor& whole, const std::string& caption) {
  // Every n-th pixel of a large image, and the first channel of one that is neither grey nor RGB.
  constexpr int64_t kLongestSide = 128;
  const int64_t step = (std::max(whole.size(1), whole.size(2)) + kLongestSide - 1) / kLongestSide;
  const auto image =
      whole.slice(0, 0, whole.size(0) == 3 ? 3 : 1).slice(1, 0, {}, step).slice(2, 0, {}, step);
  return "<figure><img alt='' src='data:image/png;base64," +
         io::base64(io::encode_png((image * 255).round().clamp(0, 255).to(at::kByte))) +
         "'><figcaption>" + html::escape(caption) + "</figcaption></figure>";
}

std::string gallery(const Evaluation& evaluation) {
  constexpr int kMostExamples = 8;
  const auto& dataset = evaluation.job().dataset;
  const auto& images = evaluation.results().images();
  std::string examples;
  for (int64_t i = 0, shown = 0; io::reads_images() && i < images.size(0) && shown < kMostExamples;
       ++i) {
    const SampleResult& entry = evaluation.results().entries()[i];
    if (!evaluation.verdict(i).has_example()) continue;
    const auto clean = dataset.fetch(i, i + 1)[0] / 255;
    const auto change = images[i] - clean;
    const double gain = 0.5 / std::max(change.abs().max().item<double>(), 1e-6);
    examples +=
        "<div class=example>" +
        picture(clean, fmt::format("#{}: {}", i, class_name(dataset, entry.clean_prediction))) +
        picture(0.5 + gain * change, fmt::format("change × {:.3g}", gain)) +
        picture(images[i], class_name(dataset, entry.prediction)) + "</div>\n";
    ++shown;
  }
  if (examples.empty()) return examples;
  return fmt::format("<h2>The first adversarial examples</h2>\n<p>{}</p>\n{}",
                     evaluation.plan().minimises
                         ? "Each is the nearest that was found."
                         : "Each is the first that an attack found. Its distance in samples.csv is "
                           "that example's, and not the least one.",
                     examples);
}

std::string accuracy_chart(const io::OrderedJson& report, const Evaluation& evaluation) {
  const auto& ball = evaluation.plan().threats.front().ball();
  const double scale = ball.bounds_each_pixel() ? 255 : 1;
  html::Series curve{"", {{0, 100 * report["clean_accuracy"].get<double>()}}};
  if (evaluation.plan().minimises) {
    constexpr size_t kMostPoints = 50;
    const auto rising = eval::rising_distances(evaluation);
    for (size_t i = 0; i < rising.size(); i += 1 + rising.size() / kMostPoints) {
      const auto left =
          static_cast<double>(rising.end() - std::ranges::upper_bound(rising, rising[i]));
      if (rising[i] > 0 && std::isfinite(rising[i]))
        curve.points.emplace_back(rising[i] * scale,
                                  100 * left / static_cast<double>(rising.size()));
    }
  } else {
    for (const auto& point : report["curve"])
      curve.points.emplace_back(point["eps"].get<double>() * scale,
                                100 * point["accuracy"].get<double>());
  }
  return html::line_chart(ball.name() + (scale > 1 ? " epsilon × 255" : " epsilon"), "accuracy, %",
                          100, {curve});
}

}  // namespace

std::string distance_text(const io::OrderedJson& distance) {
  return distance.is_null() ? "infinite" : fmt::format("{:.4g}", distance.get<double>());
}

std::string heading(const io::OrderedJson& description, const eval::Plan& plan) {
  std::string text;
  for (const auto& row : heading_rows(description, plan))
    text += fmt::format("{:<8}{}\n", row[0], printable(row[1]));
  return text;
}

std::string results_table(const io::OrderedJson& report) {
  auto text = report["attack"].get<std::string>() + "\n";
  if (report.contains("corruptions")) {
    text += text_table(corruption_rows(report)) +
            "95% interval of the mean: " + interval_text(report["mean"]) + "\n";
  } else {
    text += text_table(figure_rows(report)) + median_lines(report) + "\n";
    constexpr size_t kMostClasses = 100;
    text += report["classes"].size() <= kMostClasses ? text_table(class_rows(report))
                                                     : "The report has each class's figures.\n";
  }
  for (const auto& warning : report["warnings"])
    text += "warning: " + warning.get<std::string>() + "\n";
  return text;
}

std::string report_page(const io::OrderedJson& report, const Evaluation& evaluation) {
  std::string body = "<dl>";
  for (const auto& row : heading_rows(report, evaluation.plan()))
    body += "<dt>" + row[0] + "<dd>" + html::escape(row[1]);
  body += "</dl>\n" + html::warnings(report["warnings"]);
  if (report.contains("corruptions"))
    return html::page(percent(report["robust_accuracy"]) + " under common corruptions",
                      body + html::table(corruption_rows(report)));
  body += html::table(figure_rows(report));
  for (const auto& line : split(median_lines(report), '\n'))
    body += line.empty() ? "" : "<p>" + html::escape(line) + "</p>\n";
  body += "<h2>Accuracy by epsilon</h2>" + accuracy_chart(report, evaluation);
  std::vector<html::Bars> bars;
  for (const auto& each : report["classes"])
    bars.push_back({each["name"], {each["clean"]["accuracy"], each["robust"]["accuracy"]}});
  const auto threat = report["curve"].back()["threat"].get<std::string>();
  body += "<h2>By class</h2>" + html::bar_chart({"clean", "robust at " + threat}, bars) +
          gallery(evaluation);
  body += "<details><summary>report.json</summary><pre>" + html::escape(eval::to_text(report)) +
          "</pre></details>\n";
  return html::page(fmt::format("{} robust at {}", percent(report["robust_accuracy"]), threat),
                    body);
}

std::string samples_csv(const Evaluation& evaluation,
                        const std::map<int64_t, int64_t>& png_predictions) {
  const auto& dataset = evaluation.job().dataset;
  const auto& plan = evaluation.plan();
  const auto labels = dataset.labels.accessor<int64_t, 1>();
  std::string text =
      "index,file,label,class,clean_prediction,robust,broken_by,eps,prediction,distance,stalled,"
      "png_prediction,distance_kind\n";
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const SampleResult& entry = evaluation.results().entries()[i];
    const auto verdict = evaluation.verdict(i);
    std::string its_example = plan.minimises ? ",,,inf" : ",,,";
    if (verdict.stage) {
      const auto eps =
          verdict.robust
              ? ""
              : fmt::to_string(verdict.is_correct() ? plan.threats[verdict.withstood].eps() : 0);
      its_example = fmt::format("{},{},{},{}", plan.stages.at(*verdict.stage).name, eps,
                                entry.prediction, entry.distance);
    }
    const auto file = dataset.file(i);
    const char* kind = plan.minimises ? "least found" : "found (not the least)";
    text += fmt::format("{},{},{},{},{},{:d},{},{},{},{}\n", i, file.empty() ? "" : csv_text(file),
                        labels[i], csv_text(dataset.class_names.at(labels[i])),
                        entry.clean_prediction, verdict.robust, its_example, entry.bad_gradient,
                        png_predictions.contains(i) ? std::to_string(png_predictions.at(i)) : "",
                        verdict.has_example() ? kind : "");
  }
  return text;
}

}  // namespace temper::apps
