#include <temper/apps/commands/flags.h>
#include <temper/apps/commands/listing.h>
#include <temper/apps/process/terminal.h>
#include <temper/core/plugin.h>
#include <temper/engine/eval_request.h>
#include <temper/kernels/plans.h>
#include <temper/report/curves.h>
#include <temper/report/evaluation_report.h>

namespace temper::apps {
namespace {

using engine::EvalKeys;

struct EvalArguments {
  Words models;
  /// By the names that `EvalKeys` lists.
  Options named;
  Words settings;
  Words plugins;
  bool list = false;
  int ranks = 1;
  bool json = false;
  Words table;
  report::Format format = report::Format::text;
  std::string plot;

  void add_flag_for(const Field& field, CLI::App& app) {
    const auto flag =
        "--" + plain_name(field.name) + (field.name == "trust" ? ",--transfer-trust" : "");
    const bool is_surrogates =
        flag.starts_with("--transfer-") && flag != "--transfer-from" && flag != "--transfer-matrix";
    const auto help = is_surrogates
                          ? "As --" + plain_name(field.name.substr(field.name.find('_') + 1)) +
                                ", for the model of --transfer-from"
                          : std::string(field.help);
    if (std::holds_alternative<bool*>(field.target)) {
      app.add_flag_function(
          flag, [this, name = field.name](int64_t count) { named[name] = count > 0; }, help);
      return;
    }
    const auto* choice = std::get_if<Choice>(&field.target);
    auto* option =
        app.add_option_function<std::string>(
               flag, [this, name = field.name](const std::string& text) { named[name] = text; },
               help)
            ->type_name(choice ? join(choice->names, "|") : "VALUE");
    if (field.name == "eps") option->join(',');
  }

  void declare(CLI::App& app) {
    app.add_option("MODEL", models,
                   "A run folder, a checkpoint, a torch.export archive, TorchScript or "
                   "hf:OWNER/NAME. A --transfer-matrix takes several");
    EvalKeys keys;
    Fields fields;
    keys.visit(fields);
    for (const Field& field : fields.list()) add_flag_for(field, app);
    add_plugin_and_list(app, plugins, list);
    app.add_option("--set", settings, "An option from --list: attack.NAME, data.NAME or model.NAME")
        ->type_name("KEY=VALUE")
        ->allow_extra_args(false);
    add_nproc(app, ranks);
    app.add_flag("--json", json, "Print the report as JSON");

    auto* evaluations =
        app.add_option("--table", table, "Compare finished evaluations: models by attacks")
            ->type_name("EVALUATION");
    // Nothing is evaluated, so every flag so far would be ignored.
    app.final_callback([evaluations, others = app.get_options()] {
      for (const auto* other : others) {
        if (other != evaluations && other->count() > 0 && evaluations->count() > 0)
          refuse(other->get_name(), " excludes --table");
      }
    });
    add_format(app, format);
    app.add_option("--plot", plot, "Draw the curves of --table in this SVG file")
        ->needs(evaluations);
  }
};

int compare_evaluations(const EvalArguments& arguments) {
  const auto plot = io::expand_home(arguments.plot);
  if (!plot.empty() && lower_case(plot.extension().string()) != ".svg")
    refuse("--plot writes SVG, so its file must end in .svg");
  std::vector<engine::Report> reports;
  reports.reserve(arguments.table.size());
  for (const auto& place : arguments.table)
    reports.push_back(engine::read_report(io::expand_home(place)));
  const auto table = engine::compare(reports);
  if (!plot.empty()) io::write_atomically(plot, report::plot(reports));
  print(table, arguments.format);
  return 0;
}

int run_evaluation(Program& program, const EvalArguments& arguments) {
  if (!arguments.table.empty()) return compare_evaluations(arguments);
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  if (arguments.list) {
    std::cout << listing(/*for_evaluation=*/true) << std::flush;
    return 0;
  }
  if (arguments.models.empty()) refuse("MODEL is required; --help lists the arguments");
  const engine::EvalRequest request{
      EvalKeys::read(arguments.named, options_of(arguments.settings), EvalKeys::Spelling::flags),
      arguments.models};
  request.check();
  if (arguments.format != report::Format::text && !request.keys.transfer_matrix &&
      request.keys.norms.size() < 2)
    refuse("--format is for --table, --transfer-matrix or several norms");
  const auto device = take_device(engine::DeviceChoice::parse(request.keys.device));
  const kernels::Autotune although_cudnn_is_deterministic(true);
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;

  // Ranks work alone for hours, and exchange only what is on the CPU.
  const auto group = program.join(at::kCPU, {.timeout = 1e6});
  Terminal terminal(group->leads());
  const auto report = request.run({device, group, &terminal});
  if (group->leads()) {
    if (arguments.json || report.parts.empty()) {
      std::cout << (arguments.json ? report::to_text(report::as_json(report))
                                   : report::results_text(report))
                << std::flush;
    } else {
      print(report::figures_table(report), arguments.format);
    }
    for (const auto& miss : report.missed_thresholds) std::cerr << "failed: " + miss + "\n";
  }
  return report.missed_thresholds.empty() ? 0 : kMissedThresholdExitCode;
}

}  // namespace

int evaluate_command(Program& program, const Words& words) {
  return run_with_flags(program, words, "Measure how well a classifier withstands attacks.",
                        run_evaluation);
}

}  // namespace temper::apps
