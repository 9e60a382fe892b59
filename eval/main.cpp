#include <temper/cli/listing.h>
#include <temper/core/plugin.h>
#include <temper/eval/arguments.h>
#include <temper/eval/judgement.h>
#include <temper/eval/report.h>
#include <temper/io/image.h>

#include <ATen/ATen.h>

#include <iostream>

namespace temper::eval {
namespace {

/// Loads the models and the data, and says in `description` which they are.
Job prepare(const Arguments& arguments, at::Device device, Json& description) {
  const auto request = arguments.request(arguments.model);
  const auto run = RunRecipe::of(request.path);
  if (run) run->load_plugins(arguments.data.data.empty(), arguments.trust);
  auto settings = arguments.settings(run ? std::optional(run->threat) : std::nullopt);
  make_plan(settings, {}, !arguments.surrogate.path.empty());  // refuses flags before the slow part

  auto wanted = arguments.data;
  wanted.options = arguments.options_of("data");
  auto samples = Samples::read(wanted, run);
  const auto type = arguments.precision == "fp64" ? at::kDouble : at::kFloat;
  const auto sample = samples.dataset.pixels.narrow(0, 0, 1).to(device, type);
  const auto subject = Subject::load(request, sample);
  samples.fit_to(subject);
  if (subject.published && subject.published->threat == "l2")
    settings = arguments.settings(Threat::l2(Threat::usual_eps(Norm::l2)));
  Job job{subject.classifier, samples.dataset, settings, {}, device, type, arguments.batch_size};
  description =
      describe(subject, samples, settings, arguments.precision, !arguments.surrogate.path.empty());
  if (arguments.surrogate.path.empty()) return job;

  const auto other_request = arguments.request(arguments.surrogate);
  if (const auto its_run = RunRecipe::of(other_request.path))
    its_run->load_plugins(false, arguments.trust);
  const auto other = Subject::load(other_request, sample);
  if (!other.class_names.empty() && !subject.class_names.empty() &&
      other.class_names != subject.class_names) {
    refuse(arguments.surrogate.path, " has other classes than ", arguments.model.path);
  }
  job.surrogate = other.classifier;
  description["transfer_from"] = other.description;
  return job;
}

int evaluate(cli::Program& program, const Arguments& arguments) {
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  if (arguments.list) {
    std::cout << cli::listing() << std::flush;
    return 0;
  }
  if (arguments.model.path.empty()) refuse("MODEL is required; --help lists the arguments");
  const auto gate = arguments.gate();
  const auto device = cli::choose_device(arguments.device_choice());
  if (arguments.saving.png && !io::reads_images()) refuse("--save-png needs a build with OpenCV");
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;
  // Ranks work alone for hours, and exchange only what is on the CPU.
  const auto group = program.join(at::kCPU, {.timeout = 1e6});

  Json description;
  auto job = prepare(arguments, device, description);
  gate.check_comparable(description);
  const auto name = weakly_canonical(absolute(io::expand_home(arguments.model.path))).stem();
  const io::Path root = group->broadcast_text(
      arguments.output.empty() ? cli::numbered_folder("evaluations" / name, arguments.existing)
                               : io::expand_home(arguments.output));
  const auto report =
      judge_into({root, arguments.existing, arguments.saving}, std::move(job), description, group);
  const auto misses = gate.misses(report);
  if (group->leads()) {
    std::cout << (arguments.json ? to_text(report) : results_table(report)) << std::flush;
    for (const auto& miss : misses) std::cerr << "failed: " + miss + "\n";
  }
  return misses.empty() ? 0 : cli::kMissedThresholdExitCode;
}

}  // namespace
}  // namespace temper::eval

int main(int count, char** words) {
  return temper::cli::run_program(count, words, "Measure how well a classifier withstands attacks.",
                                  temper::eval::evaluate);
}
