// Temper's side of the benchmarks. It prints "ready". For each line on stdin, "warm up" or a number
// of calls, it does the work and answers with a line of JSON; "judge" asks for the last result.
// peers/worker.py takes the same arguments.
#include <temper/apps/commands/flags.h>
#include <temper/attacks/pgd.h>
#include <temper/engine/recipe_reader.h>
#include <temper/io/weights.h>
#include <temper/kernels/plans.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/train/train_step.h>

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sys/resource.h>

#include <chrono>
#include <iostream>

namespace temper::bench {
namespace {

struct Arguments {
  std::string work;
  std::string inputs;
  std::string arch;
  std::string device;
  std::string precision;
  bool shows_plans = false;

  void declare(CLI::App& app) {
    app.add_option("WORK", work, "pgd, layers, bandwidth, or a defense whose whole step is timed")
        ->required();
    app.add_option("INPUTS", inputs, "Weights, 'images' and 'labels', as safetensors")->required();
    app.add_option("ARCH", arch)->required();
    app.add_option("DEVICE", device)->required();
    app.add_option("PRECISION", precision)->required();
    app.add_flag("--plans", shows_plans, "Print the time of each convolution's plans");
  }
};

/// How fast the L∞ step moves bytes, as a share of how fast a copy does.
double step_bandwidth(const at::Tensor& images) {
  const auto point = images.repeat({images.is_cpu() ? 8 : 128, 1, 1, 1});
  const auto clean = point.clone();
  const auto gradient = point - 0.5;
  const auto seconds = [](const std::function<at::Tensor()>& work) {
    auto result = work();
    result.flatten()[0].item();
    const auto started = std::chrono::steady_clock::now();
    for (int i = 0; i < 50; ++i) result = work();
    result.flatten()[0].item();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  };
  // A step moves four tensors, and a copy two.
  return 2 * seconds([&] { return point.clone(); }) /
         seconds([&] { return Threat::linf(0.03).step(clean, point, gradient, 0.01).point; });
}

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

/// Prints where the time of one attack goes, by kind of layer.
void profile(const nn::Classifier& model, const std::function<void()>& attack) {
  using Clock = std::chrono::steady_clock;
  attack();
  std::map<std::string, std::array<double, 2>> seconds;
  auto last = Clock::now();
  const auto charge = [&](const std::string& name, bool backward) {
    seconds[name][backward ? 1 : 0] += std::chrono::duration<double>(Clock::now() - last).count();
    last = Clock::now();
  };
  model.engines().idle.at(0).engine->after_node = [&](const nn::fused::Form& node, bool backward) {
    const auto& shape = node.shape;
    charge(node.op != nn::fused::Op::convolution
               ? "all else"
               : fmt::format("{1}×{1}, stride {2}, {0:3} to {3} channels", shape.input[0],
                             shape.kernel[0], shape.stride[0], shape.output[0]),
           backward);
  };
  attack();
  std::cout << "| layers | forward, ms | back, ms |\n|---|---|---|\n";
  for (const auto& [name, both] : seconds)
    std::cout << fmt::format("| {} | {:.0f} | {:.0f} |\n", name, 1e3 * both[0], 1e3 * both[1]);
}

void print_time(const std::string& kind, const std::string& plan, double seconds) {
  std::cerr << fmt::format("{}: {}: {:.1f} µs\n", kind, plan, 1e6 * seconds);
}

int serve(apps::Program& program, const Arguments& arguments) {
  const bool trains =
      arguments.work != "pgd" && arguments.work != "layers" && arguments.work != "bandwidth";
  auto recipe = engine::parse_recipe(
      "data.path = '.'\nattack.step_size = '2/255'\noptimizer.lr = 0.01", "the benchmark",
      {{"device", arguments.device},
       {"precision", arguments.precision},
       {"defense.name", trains ? arguments.work : "standard"}});
  const auto device = apps::take_device(engine::DeviceChoice::parse(recipe.device));
  recipe.settle_precision(device);
  const auto group = program.join(device, {});

  auto tensors = io::read_safetensors(arguments.inputs).tensors;
  nn::Batch batch{tensors.extract("images").mapped().to(device),
                  tensors.extract("labels").mapped().to(device)};
  batch.key = {0, 0, at::arange(batch.size(), batch.labels.options())};
  batch.trusted = true;  // as a loader's is
  const auto module = nn::make_model({arguments.arch});
  io::load_state(*module, std::exchange(tensors, {}), arguments.inputs);
  module->to(device);
  module->eval();
  const nn::Classifier model(module);
  const auto attack = recipe.attack.blueprint.build(recipe.threat());
  const auto train_step =
      trains ? std::make_unique<train::TrainStep>(recipe, module, group) : nullptr;
  const auto shard = dist::shard(batch.size() * group->size(), group->rank(), group->size());

  if (arguments.work == "layers") {
    const nn::Autocast mixed(device, recipe.training_precision());
    profile(model, [&] { (*attack)(model, batch); });
    return 0;
  }
  const auto answer = [](const nlohmann::json& line) { std::cout << line << "\n" << std::flush; };
  auto result = batch.images;
  const auto work = [&] {
    ++batch.key->epoch;
    if (train_step) return train_step->step(batch, shard, 1) / batch.size();
    if (arguments.work == "bandwidth") return at::tensor(step_bandwidth(batch.images));
    const nn::Autocast mixed(device, recipe.training_precision());
    return (*attack)(model, batch);
  };
  std::cout << "ready\n" << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    if (line == "judge") {
      if (arguments.work == "pgd")
        result = attacks::plain_logits(model, result).argmax(1).eq(batch.labels).to(at::kDouble);
      answer({{"result", result.mean().item<double>()}});
      continue;
    }
    std::optional<kernels::PlanTiming> timing;
    if (line == "warm up") timing.emplace(arguments.shows_plans ? print_time : nullptr);
    const int calls = timing ? 1 : std::stoi(line);
    const int64_t faults_before = page_faults();
    const auto started = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) result = work();
    result.flatten()[0].item();  // waits for a GPU
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
    answer({{"seconds", seconds.count() / calls},
            {"faults", page_faults() - faults_before},
            {"gpu_bytes", device.is_cuda() ? kernels::gpu_memory(device).peak_reserved : 0}});
  }
  return 0;
}

}  // namespace
}  // namespace temper::bench

int main(int count, char** words) {
  return temper::apps::run_program(count, words, [](auto& program, auto& given) {
    return temper::apps::run_with_flags(program, given, "Time Temper's work on request.",
                                        temper::bench::serve);
  });
}
