#include <temper/apps/commands/evaluate_parts.h>
#include <temper/apps/reports/curves.h>
#include <temper/apps/reports/evaluation_report.h>
#include <temper/apps/reports/listing.h>
#include <temper/apps/reports/scoreboard_table.h>
#include <temper/core/notice.h>
#include <temper/core/plugin.h>
#include <temper/io/formats/image.h>
#include <temper/kernels/plans.h>

#include <iostream>

namespace temper::apps {
namespace {

std::string table_of(const std::vector<StoredEvaluation>& evaluations, const std::string& format) {
  const auto board = Scoreboard::of(evaluations);
  if (format == "csv") std::ranges::for_each(board.warnings, notice);
  return scoreboard_table(board, format);
}

int compare(Command& command, const Arguments& arguments) {
  const auto plot = io::expand_home(arguments.plot);
  if (!plot.empty() && lower_case(plot.extension().string()) != ".svg")
    refuse("--plot writes SVG, so its file must end in .svg");
  std::vector<StoredEvaluation> evaluations;
  evaluations.reserve(arguments.table.size());
  for (const auto& place : arguments.table)
    evaluations.push_back(StoredEvaluation::read(io::expand_home(place)));
  const auto table = table_of(evaluations, arguments.format);
  if (!plot.empty()) io::write_atomically(plot, curves_svg(evaluations));
  command.out << table << std::flush;
  return 0;
}

int evaluate(Program& program, Command& command, const Arguments& arguments) {
  if (!arguments.table.empty()) return compare(command, arguments);
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  if (arguments.list) {
    command.out << listing(/*for_evaluation=*/true) << std::flush;
    return 0;
  }
  if (arguments.model.path.empty()) refuse("MODEL is required; --help lists the arguments");
  const auto parts = parts_of(arguments);
  if (parts.empty() && arguments.format != "text")
    refuse("--format is for --table, --transfer-matrix or several norms");
  const auto gate = arguments.gate();
  const auto device =
      command.device ? *command.device : choose_device(DeviceChoice::parse(arguments.device));
  // A caller's own model follows the caller's settings of libtorch.
  const kernels::Autotune autotune(arguments.autotune &&
                                   (!command.device || kernels::Autotune::is_on()));
  if (arguments.saving.png && !io::reads_images()) refuse("--save-png needs a build with OpenCV");
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;

  // Ranks work alone for hours, and exchange only what is on the CPU.
  Evaluator evaluator{command, device, program.join(at::kCPU, {.timeout = 1e6})};
  const auto report =
      parts.empty() ? evaluator.evaluate(arguments) : evaluate_parts(evaluator, arguments, parts);
  if (report.is_null()) return 0;
  const auto& misses = command.misses = gate.misses(report);
  if (evaluator.group->leads()) {
    if (arguments.json) {
      command.out << eval::to_text(report);
    } else {
      command.out << (parts.empty()
                          ? results_table(report)
                          : table_of({StoredEvaluation::read(command.folder)}, arguments.format));
    }
    command.out.flush();
    for (const auto& miss : misses) std::cerr << "failed: " + miss + "\n";
  }
  return misses.empty() ? 0 : kMissedThresholdExitCode;
}

}  // namespace

int evaluate_command(Program& program, Command& command) {
  return run_with_flags(program, command, "Measure how well a classifier withstands attacks.",
                        evaluate);
}

}  // namespace temper::apps
