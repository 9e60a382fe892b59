// Reports and runs, and their tables and plots.
#include <temper/engine/evaluate.h>
#include <temper/engine/train.h>
#include <temper/python/engine/python.h>
#include <temper/report/curves.h>
#include <temper/report/evaluation_report.h>
#include <temper/report/json.h>
#include <temper/report/run_report.h>
#include <temper/report/scoreboard.h>

namespace temper::python {
namespace {

using engine::Report;
using engine::Run;

/// Names of classes and files need not be UTF-8.
py::str readable(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "replace");
}

/// One kind of result, as a table or a plot takes them.
using Results = std::variant<std::vector<Report>, std::vector<Run>>;

report::Table table_of(const Results& results, bool over_seeds) {
  if (const auto* runs = std::get_if<std::vector<Run>>(&results)) return engine::compare(*runs);
  const auto board = report::Scoreboard::of(std::get<std::vector<Report>>(results));
  return over_seeds ? board.table_over_seeds() : board.table();
}

}  // namespace

void bind_results(py::module_& module) {
  const auto column = [](at::Tensor eval::SampleFigures::* member) {
    return [member](const Report& report) { return report.samples.*member; };
  };
  py::class_<Report>(module, "Report")
      .def_property_readonly("clean_accuracy", &Report::clean_accuracy)
      .def_property_readonly("robust_accuracy", &Report::robust_accuracy)
      .def_property_readonly("certified_accuracy", &Report::certified_accuracy)
      .def_readonly("missed_thresholds", &Report::missed_thresholds)
      .def_property_readonly("folder",
                             [](const Report& report) { return py::bytes(report.folder.string()); })
      .def_property_readonly("labels", column(&eval::SampleFigures::labels))
      .def_property_readonly("clean_predictions", column(&eval::SampleFigures::clean_predictions))
      .def_property_readonly("fails_at", column(&eval::SampleFigures::fails_at))
      .def_property_readonly("distances", column(&eval::SampleFigures::distances))
      .def_property_readonly("certified_radii", column(&eval::SampleFigures::certified_radii))
      .def_property_readonly("closeness", column(&eval::SampleFigures::closeness))
      .def_property_readonly("unfinished", column(&eval::SampleFigures::unfinished))
      .def("json", [](const Report& report) { return report::to_text(report::as_json(report)); })
      .def("text", [](const Report& report) { return readable(report::results_text(report)); })
      .def("page", [](const Report& report) { return readable(report::page(report)); });
  py::class_<Run>(module, "Run")
      .def_property_readonly("folder",
                             [](const Run& run) { return py::bytes(run.folder.string()); })
      .def("metrics", [](const Run& run) { return report::metrics_lines(run.history); })
      .def("text", [](const Run& run) { return readable(report::results_text(run)); });
  py::class_<report::Table>(module, "Table")
      .def_property_readonly("rows",
                             [](const report::Table& table) {
                               py::list rows;
                               for (const auto& row : table.rows) {
                                 py::list cells;
                                 for (const auto& cell : row) cells.append(readable(cell));
                                 rows.append(cells);
                               }
                               return rows;
                             })
      .def("text", [](const report::Table& table, report::Format format) {
        return readable(table.as(format));
      });
  py::enum_<report::Format>(module, "Format")
      .value("text", report::Format::text)
      .value("markdown", report::Format::markdown)
      .value("csv", report::Format::csv)
      .value("latex", report::Format::latex)
      .value("html", report::Format::html);
  module.def("table", table_of, WithoutGil());
  module.def("plot", [](const Results& results, bool over_seeds) {
    return readable(
        std::visit([&](const auto& all) { return report::plot(all, over_seeds); }, results));
  });
  module.def(
      "read_report",
      [](const std::string& place) { return engine::read_report(io::expand_home(place)); },
      WithoutGil());
  module.def(
      "read_run", [](const std::string& place) { return engine::read_run(io::expand_home(place)); },
      WithoutGil());
}

}  // namespace temper::python
