#include <temper/apps/commands/commands.h>
#include <temper/attacks/attack.h>
#include <temper/python/engine/python.h>

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <csignal>
#include <iostream>
#include <sstream>

namespace temper::python {
namespace {

using Words = std::vector<std::string>;
using Body = int (*)(apps::Program&, apps::Command&);

/// Returns the folder, what the program would print, and the thresholds that were missed. Python
/// gets its signal handlers, its current GPU and cuDNN's setting back.
std::tuple<std::string, std::string, Words> call(
    Body body, const Words& words, bool alone, decltype(apps::Command::open_model) open_model = {},
    std::optional<at::Device> device = {}) {
  struct sigaction on_interrupt{};
  struct sigaction on_terminate{};
  sigaction(SIGINT, nullptr, &on_interrupt);
  sigaction(SIGTERM, nullptr, &on_terminate);
  const c10::DeviceGuard current_gpu(device.value_or(at::hasCUDA() ? at::kCUDA : at::kCPU));
  const auto restore =
      c10::make_scope_exit([&, deterministic = at::globalContext().deterministicCuDNN()] {
        at::globalContext().setDeterministicCuDNN(deterministic);
        sigaction(SIGINT, &on_interrupt, nullptr);
        sigaction(SIGTERM, &on_terminate, nullptr);
      });
  std::ostringstream out;
  apps::Command command{words, out, std::move(open_model), device};
  apps::Program program({}, alone);
  body(program, command);
  program.group().barrier();
  return {command.folder, out.str(), command.misses};
}

auto evaluate_live(const Words& words, const nn::Classifier& model, const std::string& sha256,
                   at::Device device) {
  return call(
      apps::evaluate_command, words, true,
      [&](const at::Tensor& images) {
        const int64_t classes = attacks::plain_logits(model, images / 255).size(1);
        return io::OpenedModel{
            .classifier = model,
            .model = nullptr,
            .spec = {"python", classes, images.size(1), images.size(2), images.size(3)},
            .sha256 = sha256};
      },
      device);
}

/// `restart` is the interpreter's command line, for --nproc.
int run_as_program(const Words& words, const Words& restart) {
  apps::Command command{words, std::cout};
  apps::Program program(restart);
  const Body body = words.at(0) == "train-robust" ? apps::train_command : apps::evaluate_command;
  return program.run([&] { return body(program, command); });
}

}  // namespace

void bind_commands(py::module_& module) {
  module.def(
      "train",
      [](const Words& words, std::optional<at::Device> gpu) {
        return call(apps::train_command, words, false, {}, gpu);
      },
      WithoutGil());
  module.def(
      "evaluate", [](const Words& words) { return call(apps::evaluate_command, words, true); },
      WithoutGil());
  module.def("evaluate_live", evaluate_live, WithoutGil());
  module.def("mention_idle_gpu", apps::mention_idle_gpu, WithoutGil());
  module.def("run_as_program", run_as_program, WithoutGil());
}

}  // namespace temper::python
