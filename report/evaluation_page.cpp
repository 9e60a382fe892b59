#include <temper/io/digest.h>
#include <temper/io/formats/image.h>
#include <temper/report/curves.h>
#include <temper/report/evaluation_report.h>
#include <temper/report/html.h>
#include <temper/report/json.h>

#include <fmt/format.h>

namespace temper::report {
namespace {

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

std::string gallery(const eval::Report& report) {
  if (report.examples.empty() || !io::reads_images()) return {};
  auto text =
      fmt::format("<h2>The first adversarial examples</h2>\n<p>{}</p>\n",
                  report.distances ? "Each is the nearest that was found."
                                   : "Each is the first that an attack found. Its distance in "
                                     "samples.csv is that example's, and not the least one.");
  for (const auto& example : report.examples) {
    const auto change = example.adversarial - example.clean;
    const double gain = 0.5 / std::max(change.abs().max().item<double>(), 1e-6);
    text += "<div class=example>" +
            picture(example.clean, fmt::format("#{}: {}", example.index, example.clean_class)) +
            picture(0.5 + gain * change, fmt::format("change × {:.3g}", gain)) +
            picture(example.adversarial, example.adversarial_class) + "</div>\n";
  }
  return text;
}

}  // namespace

std::string page(const eval::Report& report) {
  const auto figures = figures_table(report).as(Format::html);
  if (!report.parts.empty())
    return html::page(report.union_of_norms ? "Several norms, and their union" : "Transfer matrix",
                      figures);
  std::string body = "<dl>";
  for (const auto& row : heading_rows(report))
    body += "<dt>" + row[0] + "<dd>" + html::escape(row[1]);
  body += "</dl>\n" + html::warnings(report.warnings) + figures;
  if (report.corruptions)
    return html::page(percent(report.robust_accuracy()) + " under common corruptions", body);

  for (const auto& line : remarks_on(report)) body += "<p>" + html::escape(line) + "</p>\n";
  body += "<h2>Accuracy by epsilon</h2>" + chart({accuracy_panel(report)});
  std::vector<html::Bars> bars;
  bars.reserve(report.classes.size());
  for (const auto& each : report.classes)
    bars.push_back({each.name, {each.clean.accuracy(), each.robust.accuracy()}});
  const auto& threat = report.robust.back().threat;
  body +=
      "<h2>By class</h2>" +
      html::bar_chart(
          {"clean", (report.certification ? "under attack at " : "robust at ") + threat}, bars) +
      gallery(report);
  body += "<details><summary>report.json</summary><pre>" + html::escape(to_text(as_json(report))) +
          "</pre></details>\n";
  if (report.certification)
    return html::page(percent(report.certified_accuracy()) + " certified at " + threat, body);
  return html::page(fmt::format("{}{} robust at {}", report.is_partial ? "At most " : "",
                                percent(report.robust_accuracy()), threat),
                    body);
}

}  // namespace temper::report
