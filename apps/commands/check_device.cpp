#include <temper/apps/commands/check_device.h>
#include <temper/apps/commands/device_trial.h>
#include <temper/core/notice.h>
#include <temper/dist/launch.h>
#include <temper/engine/recipe_reader.h>
#include <temper/io/formats/json.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/gpu_level.h>
#include <temper/report/table.h>

#include <c10/util/env.h>
#include <c10/util/tempfile.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <csignal>
#include <iostream>
#include <thread>

namespace temper::apps {
namespace {

constexpr const char* kTriedRecipe = R"(
    data.path = "."
    model.arch = "preact-resnet-18"
    defense.name = "pgd-at"
    optimizer.lr = 0.002)";
/// Names the file for the outcome, in the process that tries one level.
constexpr const char* kOutcomeVariable = "TEMPER_CHECK_OUTCOME";

void try_own_level(const train::Recipe& recipe, at::Device device, const io::Path& outcome) {
  const auto level = kernels::requested_gpu_level();
  std::string lack;
  set_notice_handler([&](const std::string& text) { lack = text; });
  const bool available = kernels::gpu_level(device) == level;
  set_notice_handler([](const std::string& /*text*/) {});
  if (!available)
    return io::write_atomically(outcome,
                                io::Json{{"lack", lack.substr(lack.find("because"))}}.dump());
  const Fallbacks fallbacks;
  const auto trial = DeviceTrial::run(recipe, device);
  io::Json found{{"fallbacks", fallbacks.texts()}, {"seconds", trial.step_seconds}};
  for (const auto& figure : trial.figures) found["figures"][figure.name] = figure.value;
  io::write_atomically(outcome, found.dump());
}

/// The status that `waitpid` gives, or nothing if the process had to be killed.
std::optional<int> wait_for(pid_t process, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  for (int status = 0; std::chrono::steady_clock::now() < deadline;
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (waitpid(process, &status, WNOHANG) == process) return status;
  }
  kill(process, SIGKILL);  // it is not waited for, since a driver that hangs may never let it go
  return {};
}

struct LevelResult {
  std::string text;
  bool failed = true;
  /// Of a step, if the level works.
  double seconds = HUGE_VAL;
};

LevelResult judge_outcome(const io::Json& found, const DeviceTrial& on_cpu) {
  if (found.contains("lack")) return {"not available, " + found["lack"].get<std::string>(), false};
  for (const auto& [name, truth, tolerance] : on_cpu.figures) {
    const auto& value = found["figures"][name];
    if (!value.is_number() || std::abs(value.get<double>() - truth) > tolerance)
      return {fmt::format("WRONG: {} is {}, but {} on the CPU", name,
                          value.is_number() ? value.dump() : "not finite", truth)};
  }
  if (!found["fallbacks"].empty())
    return {"FALLS BACK: " + found["fallbacks"][0].get<std::string>()};
  const double seconds = found["seconds"];
  return {fmt::format("works, at {:.1f} ms for a training step", 1e3 * seconds), false, seconds};
}

LevelResult try_level(const char* level, const Program& program, const DeviceTrial& on_cpu,
                      double timeout) {
  const auto outcome = c10::make_tempfile("temper-");
  const auto log = c10::make_tempfile("temper-");
  c10::utils::set_env(kernels::kGpuLevelVariable, level);
  c10::utils::set_env(kOutcomeVariable, outcome.name.c_str());
  const auto status = wait_for(dist::start_process(program.arguments(), log.name), timeout);
  if (!status) return {fmt::format("HANGS: no result within {} s", timeout)};
  if (*status == 0) return judge_outcome(io::Json::parse(io::read_file(outcome.name)), on_cpu);
  if (WIFSIGNALED(*status)) return {c10::str("FAILS: ", strsignal(WTERMSIG(*status)))};
  const auto text = "\n" + io::read_file(log.name);
  const size_t line =
      text.rfind("\nerror: ") == std::string::npos ? 1 : text.rfind("\nerror: ") + 8;
  return {"FAILS: " + text.substr(line, text.find('\n', line) - line)};
}

}  // namespace

int check_device(Program& program, const Options& overrides, double timeout) {
  const auto recipe = engine::parse_recipe(kTriedRecipe, "--check-device", overrides);
  auto choice = engine::DeviceChoice::parse(recipe.device);
  if (choice.is_cpu()) refuse("--check-device tries a GPU, but the device is set to \"cpu\"");
  if (!choice.device) choice.device = at::kCUDA;
  const auto device = take_device(choice);
  if (const auto outcome = c10::utils::get_env(kOutcomeVariable)) {
    try_own_level(recipe, device, *outcome);
    return 0;
  }

  std::cout << fmt::format("Trying {} with {} at batch size {} on {} ({})\n", recipe.defense.name,
                           recipe.arch, recipe.data.batch_size, device.str(),
                           kernels::gpu_model(device).name)
            << std::flush;
  const auto on_cpu = DeviceTrial::run(recipe, at::kCPU);
  const char* fastest = nullptr;
  double least = HUGE_VAL;
  bool any_failed = false;
  for (const char* level : kernels::kGpuLevelNames) {
    const auto [text, failed, seconds] = try_level(level, program, on_cpu, timeout);
    std::cout << fmt::format("{:9}{}\n", level, report::printable(text)) << std::flush;
    // A level holds those below it, and so shares their faults.
    any_failed = any_failed || failed;
    // A higher level has more that can go wrong, so it has to win by more than a timing's noise.
    if (!any_failed && seconds < 0.97 * least) least = seconds, fastest = level;
  }
  std::cout << (fastest ? c10::str("Use ", kernels::kGpuLevelVariable, "=", fastest, "\n")
                        : std::string("No level works with these settings. Try a smaller "
                                      "data.batch_size or a longer --check-timeout\n"));
  return any_failed ? 1 : 0;
}

}  // namespace temper::apps
