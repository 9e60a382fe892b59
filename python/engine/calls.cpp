// `evaluate`, `train` and their results, and the two programs.
#include <temper/apps/commands/commands.h>
#include <temper/apps/process/terminal.h>
#include <temper/core/notice.h>
#include <temper/core/plugin.h>
#include <temper/dist/stop.h>
#include <temper/engine/eval_request.h>
#include <temper/python/engine/python.h>
#include <temper/report/evaluation_report.h>
#include <temper/report/run_report.h>

#include <c10/util/ScopeExit.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

namespace temper::python {
namespace {

using apps::Words;
using engine::Report;
using engine::Run;

/// While it lives on the main thread, Ctrl-C and SIGTERM ask the engine to save and stop. Python
/// then gets its own handlers back.
class StopOnSignals {
 public:
  StopOnSignals() {
    sigaction(SIGINT, nullptr, &on_interrupt_);
    sigaction(SIGTERM, nullptr, &on_terminate_);
    if (is_main_) dist::catch_stop_signals();
  }
  ~StopOnSignals() {
    if (!is_main_) return;
    dist::catch_stop_signals();  // forgets a request that has been honoured
    sigaction(SIGINT, &on_interrupt_, nullptr);
    sigaction(SIGTERM, &on_terminate_, nullptr);
  }
  StopOnSignals(const StopOnSignals&) = delete;
  StopOnSignals& operator=(const StopOnSignals&) = delete;

 private:
  bool is_main_ = syscall(SYS_gettid) == getpid();
  struct sigaction on_interrupt_{};
  struct sigaction on_terminate_{};
};

/// A module or a function, with what the engine cannot tell of it.
struct LiveModel {
  nn::Classifier classifier;
  std::string name;
  std::string sha256;
  at::Device device;
  std::vector<std::string> class_names;
  Options preprocessing;

  io::OpenedModel opened() const {
    return {.classifier = classifier,
            .model = nullptr,
            .spec = {kGiven, 0},
            .class_names = class_names,
            .sha256 = sha256,
            .preprocessing = preprocessing,
            .path = name};
  }
};

Report evaluate_request(const std::variant<std::string, LiveModel*>& model,
                        const LiveModel* surrogate, const std::optional<data::Dataset>& dataset,
                        const Options& keywords, const Options& settings, bool verbose) {
  engine::EvalRequest request{
      .keys = engine::EvalKeys::read(keywords, settings, engine::EvalKeys::Spelling::keywords),
      .dataset = dataset};
  apps::Terminal terminal(true);
  engine::Context context{.monitor = &terminal};
  if (const auto* path = std::get_if<std::string>(&model)) {
    request.models = {*path};
    context.device = choose_device(engine::DeviceChoice::parse(request.keys.device));
  } else {
    const auto& live = *std::get<LiveModel*>(model);
    request.model = live.opened();
    context.device = live.device;
  }
  if (surrogate) request.surrogate = surrogate->opened();
  const bool turns_on = verbose && !is_verbose();
  if (turns_on) set_verbose(true);
  const auto restore = c10::make_scope_exit([&] {
    if (turns_on) set_verbose(false);
  });
  const StopOnSignals signals;
  return request.run(context);
}

/// `gpu` is where the model is, unless the recipe names another.
Run train_recipe(const std::string& file, const Options& overrides,
                 const std::optional<nn::Classifier>& model, const py::object& loss,
                 const std::optional<data::Dataset>& training_set,
                 const std::optional<data::Dataset>& test_set, engine::Existing existing,
                 std::optional<at::Device> gpu, const Options& preprocessing) {
  const auto function = loss.is_none() ? nullptr : shared(loss);
  const Interruption interruption;
  const py::gil_scoped_release others;
  auto recipe = engine::read_recipe(io::expand_home(file), overrides);
  // The recipe keeps the function's name, which a resume compares.
  if (function) {
    auto& build = recipe.defense.blueprint.build;
    build = [function, owns_the_name = build](const auto& attack) {
      return python_defense(attack, function);
    };
  }
  const engine::TrainParts parts{
      model ? model->network() : nullptr, {}, training_set, test_set, preprocessing};
  const auto device = choose_device(engine::DeviceChoice::parse(recipe.device), gpu);
  const StopOnSignals signals;
  Run run;
  std::exception_ptr stopped;
  {
    // The ranks leave together and without an exception, which the others would take for a death.
    apps::Program program({});
    try {
      apps::with_run_folder(
          program, recipe, io::expand_home(file), {.device = device, .existing = existing},
          /*may_create=*/true,
          [&](const engine::Context& context) { run = engine::train(recipe, parts, context); });
    } catch (const Stopped&) {
      stopped = std::current_exception();
    }
    program.group().barrier();
  }
  if (stopped) std::rethrow_exception(stopped);
  run.best = run.last = std::nullopt;  // they would keep a GPU's memory
  return run;
}

/// `restart` is the interpreter's command line, for --nproc.
int run_as_program(const Words& words, const Words& restart) {
  apps::Program program(restart);
  return program.run([&] {
    return (words.at(0) == "train-robust" ? apps::train_command : apps::evaluate_command)(program,
                                                                                          words);
  });
}

/// Names of classes and files need not be UTF-8.
py::str readable(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "replace");
}

void bind_results(py::module_& module) {
  const auto column = [](at::Tensor eval::SampleFigures::* member) {
    return [member](const Report& report) { return report.samples.*member; };
  };
  py::class_<Report>(module, "Report")
      .def_property_readonly("clean_accuracy", &Report::clean_accuracy)
      .def_property_readonly("robust_accuracy", &Report::robust_accuracy)
      .def_readonly("missed_thresholds", &Report::missed_thresholds)
      .def_property_readonly("folder",
                             [](const Report& report) { return py::bytes(report.folder.string()); })
      .def_property_readonly("labels", column(&eval::SampleFigures::labels))
      .def_property_readonly("clean_predictions", column(&eval::SampleFigures::clean_predictions))
      .def_property_readonly("fails_at", column(&eval::SampleFigures::fails_at))
      .def_property_readonly("distances", column(&eval::SampleFigures::distances))
      .def("json", [](const Report& report) { return report::to_text(report::as_json(report)); })
      .def("text", [](const Report& report) { return readable(report::results_text(report)); })
      .def("page", [](const Report& report) { return readable(report::page(report)); });
  py::class_<Run>(module, "Run")
      .def_property_readonly("folder",
                             [](const Run& run) { return py::bytes(run.folder.string()); })
      .def("metrics", [](const Run& run) { return report::metrics_lines(run.history); })
      .def("text", [](const Run& run) { return readable(report::results_text(run)); });
}

}  // namespace

void bind_calls(py::module_& module) {
  bind_results(module);
  py::class_<LiveModel>(module, "LiveModel")
      .def(py::init<nn::Classifier, std::string, std::string, at::Device, std::vector<std::string>,
                    Options>());
  py::enum_<engine::Existing>(module, "Existing")
      .value("refuse", engine::Existing::refuse)
      .value("resume", engine::Existing::resume)
      .value("overwrite", engine::Existing::overwrite);
  module.def("evaluate", evaluate_request, WithoutGil());
  module.def("train", train_recipe);
  module.def(
      "read_report",
      [](const std::string& place) { return engine::read_report(io::expand_home(place)); },
      WithoutGil());
  module.def(
      "load_plugin", [](const std::string& file) { load_plugin(io::expand_home(file)); },
      WithoutGil());
  module.def("mention_idle_gpu", engine::mention_idle_gpu, WithoutGil());
  module.def("run_as_program", run_as_program, WithoutGil());
}

}  // namespace temper::python
