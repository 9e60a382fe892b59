// `evaluate`, `train` and the two programs.
#include <temper/apps/commands/commands.h>
#include <temper/apps/process/terminal.h>
#include <temper/core/notice.h>
#include <temper/core/plugin.h>
#include <temper/dist/join.h>
#include <temper/dist/stop.h>
#include <temper/engine/eval_request.h>
#include <temper/python/engine/python.h>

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
  bool has_unchecked_activation;

  io::OpenedModel opened() const {
    return {.classifier = classifier,
            .model = nullptr,
            .spec = {kGiven, 0},
            .class_names = class_names,
            .sha256 = sha256,
            .preprocessing = preprocessing,
            .path = name,
            .has_unchecked_activation = has_unchecked_activation};
  }
};

/// The request to stop that has ended `work`, or null. Ranks have to leave their group before it
/// is thrown again, since the others would take an exception for a death.
std::exception_ptr stop_in(const std::function<void()>& work) try {
  work();
  return nullptr;
} catch (const Stopped&) {
  return std::current_exception();
}

Report evaluate_request(const std::variant<std::string, LiveModel*>& model,
                        const LiveModel* surrogate, const std::optional<data::Dataset>& dataset,
                        const Options& keywords, const Options& settings, bool verbose,
                        const std::vector<attacks::AttackChoice>& own_attacks,
                        const std::optional<at::Tensor>& adversarial, bool shards) {
  engine::EvalRequest request{
      .keys = engine::EvalKeys::read(keywords, settings, engine::EvalKeys::Spelling::keywords),
      .dataset = dataset,
      .own_attacks = own_attacks,
      .adversarial = adversarial.value_or(at::Tensor())};
  // Ranks work alone for hours, and exchange only what is on the CPU.
  auto group = shards ? dist::join(at::kCPU, {.timeout = 1e6}) : dist::solo();
  apps::Terminal terminal(group->leads());
  engine::Context context{.group = group, .monitor = &terminal};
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
  Report report;
  const auto stopped = stop_in([&] { report = request.run(context); });
  group->barrier();
  context.group = group = nullptr;
  if (stopped) std::rethrow_exception(stopped);
  return report;
}

bool tell(const Shared& callback, const train::Event& event) {
  const py::gil_scoped_acquire gil;
  const auto& [mean, deviation, per_image] = event.model->spec().normalisation;
  return call(*callback, event.kind == train::Event::Kind::step ? "step" : "epoch", event.epoch,
              event.step, event.metrics, nn::Classifier(event.model), module_of(event.model),
              py::make_tuple(mean, deviation, per_image))
      .cast<bool>();
}

/// `gpu` is where the model is, unless the recipe names another.
Run train_recipe(const std::string& file, const Options& overrides,
                 const std::optional<nn::Classifier>& model, const py::object& defense,
                 const std::optional<data::Dataset>& training_set,
                 const std::optional<data::Dataset>& test_set, engine::Existing existing,
                 std::optional<at::Device> gpu, const Options& preprocessing,
                 const py::object& optimizer, const py::object& callback) {
  engine::TrainParts parts{
      model ? model->network() : nullptr, {}, training_set, test_set, preprocessing};
  if (!optimizer.is_none()) parts.optimizer = std::bind_front(python_optimizer, shared(optimizer));
  if (!callback.is_none()) parts.callback = std::bind_front(tell, shared(callback));
  auto recipe = engine::read_recipe(io::expand_home(file), overrides);
  if (recipe.defense.is_open) settle_defense(recipe, defense);
  const Interruption interruption;
  const py::gil_scoped_release others;
  const auto device = choose_device(engine::DeviceChoice::parse(recipe.device), gpu);
  const StopOnSignals signals;
  Run run;
  std::exception_ptr stopped;
  {
    apps::Program program({});
    stopped = stop_in([&] {
      apps::with_run_folder(
          program, recipe, io::expand_home(file), {.device = device, .existing = existing},
          /*may_create=*/true,
          [&](const engine::Context& context) { run = engine::train(recipe, parts, context); });
    });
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

}  // namespace

void bind_calls(py::module_& module) {
  py::class_<LiveModel>(module, "LiveModel")
      .def(py::init<nn::Classifier, std::string, std::string, at::Device, std::vector<std::string>,
                    Options, bool>())
      .def_readonly("sha256", &LiveModel::sha256);
  py::class_<attacks::AttackChoice>(module, "OwnAttack").def(py::init(&python_attack));
  py::enum_<engine::Existing>(module, "Existing")
      .value("refuse", engine::Existing::refuse)
      .value("resume", engine::Existing::resume)
      .value("overwrite", engine::Existing::overwrite);
  module.def("evaluate", evaluate_request, WithoutGil());
  module.def("train", train_recipe);
  module.def(
      "load_plugin", [](const std::string& file) { load_plugin(io::expand_home(file)); },
      WithoutGil());
  module.def("mention_idle_gpu", engine::mention_idle_gpu, WithoutGil());
  module.def("run_as_program", run_as_program, WithoutGil());
}

}  // namespace temper::python
