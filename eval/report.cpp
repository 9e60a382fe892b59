#include <temper/cli/html.h>
#include <temper/cli/tables.h>
#include <temper/eval/report.h>
#include <temper/io/digest.h>
#include <temper/io/image.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

namespace temper::eval {
namespace {

namespace html = cli::html;
using cli::percent;
using cli::Rows;

std::string interval_text(const Json& figure) {
  return fmt::format("{:.1f} to {:.1f}", 100 * figure["interval"][0].get<double>(),
                     100 * figure["interval"][1].get<double>());
}

Rows figure_rows(const Json& report) {
  Rows rows{{fmt::format("{} samples", report["samples"].get<int64_t>()), "correct", "accuracy",
             "95% interval"}};
  const auto add = [&](const std::string& name, const Json& figure) {
    rows.push_back(
        {name, figure["correct"].dump(), percent(figure["accuracy"]), interval_text(figure)});
  };
  add("clean", report["clean"]);
  for (const auto& point : report["curve"]) {
    if (point["attacks"].size() > 1) {
      for (const auto& attack : point["attacks"])
        add("  after " + attack["name"].get<std::string>(), attack);
    }
    add("robust at " + point["threat"].get<std::string>(), point);
  }
  if (!report.contains("published")) return rows;
  const auto& published = report["published"];
  rows.push_back({"RobustBench, all 10000: clean", "", percent(published["clean_accuracy"]), ""});
  if (published.contains("threat")) {
    rows.push_back({"  AutoAttack at " + published["threat"].get<std::string>(), "",
                    percent(published["robust_accuracy"]), ""});
  }
  return rows;
}

Rows class_rows(const Json& report) {
  Rows rows{{"class", "samples", "clean", "robust", "95% interval"}};
  for (const auto& each : report["classes"]) {
    rows.push_back({each["name"], each["samples"].dump(), percent(each["clean"]["accuracy"]),
                    percent(each["robust"]["accuracy"]), interval_text(each["robust"])});
  }
  return rows;
}

Rows heading_rows(const Json& description, const Plan& plan) {
  const auto model = [&](const char* key) {
    return fmt::format("{} ({})", description[key]["path"].get<std::string>(),
                       description[key]["arch"].get<std::string>());
  };
  const auto& data = description["data"];
  std::vector<std::string> radii;
  for (const double eps : description["settings"]["eps"]) radii.push_back(number_text(eps));
  Rows rows{{"model", model("model")},
            {"data", fmt::format("{} ({}, {} images of the {} set)",
                                 data["path"].get<std::string>(), data["name"].get<std::string>(),
                                 data["samples"].dump(), data["split"].get<std::string>())},
            {"threat", (description["settings"]["norm"] == "linf" ? "Linf " : "L2 ") + join(radii)},
            {"attack", plan.title}};
  if (description.contains("transfer_from")) rows.push_back({"from", model("transfer_from")});
  return rows;
}

std::string class_name(const data::Dataset& dataset, double label) {
  if (label < 0) return "NaN logits";
  const auto index = static_cast<size_t>(label);
  return index < dataset.class_names.size() ? dataset.class_names[index] : std::to_string(index);
}

std::string picture(const at::Tensor& image, const std::string& caption) {
  return "<figure><img alt='' src='data:image/png;base64," +
         io::base64(io::encode_png((image * 255).round().clamp(0, 255).to(at::kByte))) +
         "'><figcaption>" + html::escape(caption) + "</figcaption></figure>";
}

std::string gallery(const Evaluation& evaluation) {
  constexpr int kMostExamples = 8;
  const auto& dataset = evaluation.job().dataset;
  const auto& images = evaluation.ledger().images();
  std::string examples;
  for (int64_t i = 0, shown = 0; io::reads_images() && i < images.size(0) && shown < kMostExamples;
       ++i) {
    const Entry& entry = evaluation.ledger().entries()[i];
    if (entry.broken == 0 || !entry.survived(0)) continue;
    const auto clean = dataset.pixels[i] / 255;
    const auto change = images[i] - clean;
    const double gain = 0.5 / std::max(change.abs().max().item<double>(), 1e-6);
    examples +=
        "<div class=example>" +
        picture(clean, fmt::format("#{}: {}", i, class_name(dataset, entry.clean_prediction))) +
        picture(0.5 + gain * change, fmt::format("change × {:.3g}", gain)) +
        picture(images[i], class_name(dataset, entry.prediction)) + "</div>\n";
    ++shown;
  }
  return examples.empty() ? examples : "<h2>The first breaks</h2>\n" + examples;
}

}  // namespace

std::string heading(const Json& description, const Plan& plan) {
  std::string text;
  for (const auto& row : heading_rows(description, plan))
    text += fmt::format("{:<8}{}\n", row[0], cli::printable(row[1]));
  return text;
}

std::string results_table(const Json& report) {
  auto text = report["attack"].get<std::string>() + "\n" + cli::text_table(figure_rows(report)) +
              "\n" + cli::text_table(class_rows(report));
  for (const auto& warning : report["warnings"])
    text += "warning: " + warning.get<std::string>() + "\n";
  return text;
}

std::string report_page(const Json& report, const Evaluation& evaluation) {
  std::string body = "<dl>";
  for (const auto& row : heading_rows(report, evaluation.plan()))
    body += "<dt>" + row[0] + "<dd>" + html::escape(row[1]);
  body += "</dl>\n";
  for (const auto& warning : report["warnings"]) {
    body += "<p class=warning>Warning: " + html::escape(warning.get<std::string>()) + "</p>\n";
  }
  body += html::table(figure_rows(report));

  const bool linf = report["settings"]["norm"] == "linf";
  html::Series curve{"", {{0, 100 * report["clean_accuracy"].get<double>()}}};
  for (const auto& point : report["curve"]) {
    curve.points.emplace_back(point["eps"].get<double>() * (linf ? 255 : 1),
                              100 * point["accuracy"].get<double>());
  }
  body += "<h2>Accuracy by radius</h2>" +
          html::line_chart(linf ? "Linf radius × 255" : "L2 radius", "accuracy, %", 100, {curve});

  std::vector<html::Bars> bars;
  for (const auto& each : report["classes"])
    bars.push_back({each["name"], {each["clean"]["accuracy"], each["robust"]["accuracy"]}});
  const auto threat = report["curve"].back()["threat"].get<std::string>();
  body += "<h2>By class</h2>" + html::bar_chart({"clean", "robust at " + threat}, bars) +
          gallery(evaluation);
  body += "<details><summary>report.json</summary><pre>" + html::escape(to_text(report)) +
          "</pre></details>\n";
  return html::page(fmt::format("{} robust at {}", percent(report["robust_accuracy"]), threat),
                    body);
}

std::string samples_csv(const Evaluation& evaluation,
                        const std::map<int64_t, int64_t>& png_predictions) {
  const auto& dataset = evaluation.job().dataset;
  std::string text =
      "index,file,label,class,clean_prediction,robust,broken_by,eps,prediction,distance,stalled,"
      "png_prediction\n";
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const Entry& entry = evaluation.ledger().entries()[i];
    const auto label = dataset.labels[i].item<int64_t>();
    std::string its_break = ",,,";
    if (entry.broken != 0) {
      const Stage& stage = evaluation.plan().stages.at(static_cast<size_t>(entry.stage));
      its_break =
          fmt::format("{},{},{},{}", stage.name, stage.attack ? stage.attack->threat().eps() : 0,
                      entry.prediction, entry.distance);
    }
    text += fmt::format("{},{},{},{},{},{},{},{},{}\n", i,
                        dataset.files.empty() ? "" : cli::csv_text(dataset.files[i]), label,
                        cli::csv_text(dataset.class_names.at(label)), entry.clean_prediction,
                        1 - entry.broken, its_break, entry.stalled,
                        png_predictions.contains(i) ? std::to_string(png_predictions.at(i)) : "");
  }
  return text;
}

}  // namespace temper::eval
