#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <sstream>

namespace temper::test {

Project::Project() {
  write_stripes(*this, "stripes");
  write("recipe.toml", c10::str("device = '", c10::DeviceTypeName(device().type(), true), R"('
      output = "run"
      precision = "fp32"
      autotune = false
      data = {path = "stripes", batch_size = 11, validation = 15, crop = 1, flip = true}
      model.arch = "preact-resnet-8-4"
      threat.eps = 0.05
      attack.steps = 2
      defense.name = "trades"
      optimizer = {lr = 0.02, epochs = 4, schedule = "step", milestones = [3]}
      evaluation.steps = 3
      distributed.backend = "gloo")"));
}

Words Project::command(const Words& settings, const Words& flags) {
  Words words{program("train-robust"), "recipe.toml"};
  for (const auto& setting : settings) words = words + Words{"--set", setting};
  return words + flags;
}

Outcome Project::attempt(const Words& settings, const Words& flags) const {
  return run(command(settings, flags), path());
}

Outcome Project::train(const Words& settings, const Words& flags) const {
  auto outcome = attempt(settings, flags);
  if (outcome.exit_code != 0) throw std::runtime_error("train-robust failed:\n" + outcome.err);
  return outcome;
}

Words Project::evaluation(const Words& arguments) {
  return Words{program("eval-robust"), "--device", c10::DeviceTypeName(device().type(), true)} +
         arguments;
}

nlohmann::json Project::report(const Words& arguments) const {
  const auto outcome = evaluate(arguments + Words{"--json", "--output=eval", "--overwrite"});
  if (outcome.exit_code != 0) throw std::runtime_error("eval-robust failed:\n" + outcome.err);
  return nlohmann::json::parse(outcome.out);
}

std::vector<nlohmann::json> Project::metrics(const io::Path& run) const {
  std::istringstream text(read(run / "metrics.jsonl"));
  std::vector<nlohmann::json> lines;
  for (std::string line; std::getline(text, line);) {
    lines.push_back(nlohmann::json::parse(line));
    CHECK(lines.back().erase("seconds") == 1);
  }
  return lines;
}

void Project::check_equals_straight() const {
  CHECK((read("run/last.safetensors") == read("straight/last.safetensors")));
  CHECK((read("run/best.safetensors") == read("straight/best.safetensors")));
  CHECK(metrics() == metrics("straight"));
}

void Project::wait_for(const io::Path& file) const {
  wait_until([&] { return exists(*this / file); });
}

void check_ran_without_fallbacks(const io::Path& run) {
  const auto read = [&](const char* file) {
    return nlohmann::json::parse(io::read_file(run / file));
  };
  for (const auto& rank :
       {read("devices.jsonl")["ranks"][0], read("evaluation/report.json")["run"]["devices"][0]}) {
    CHECK(rank["fallbacks"] == nlohmann::json::array());
    if (!device().is_cpu()) CHECK(rank["device"] == device().str());
  }
}

}  // namespace temper::test
