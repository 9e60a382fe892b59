#include <temper/cli/listing.h>
#include <temper/core/plugin.h>
#include <temper/dist/stop.h>
#include <temper/eval/arguments.h>
#include <temper/eval/report.h>
#include <temper/io/image.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <iostream>

namespace temper::eval {
namespace {

/// Those of the first samples are kept in any case, for the page.
constexpr int64_t kImagesForThePage = 100;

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
  description = {{"model", subject.description},
                 {"data", samples.description()},
                 {"settings", as_json(settings)}};
  description["settings"]["precision"] = arguments.precision;
  description["settings"]["transfer"] = !arguments.surrogate.path.empty();
  if (subject.published) description["published"] = as_json(*subject.published);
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

/// What must be the same on all ranks and after a resume. Files may have moved.
Json identity_of(Json description, bool keeps_images) {
  for (auto& part : description) part.erase("path");
  description["saves images"] = keeps_images;
  return description;
}

int evaluate(cli::Program& program, const Arguments& arguments) {
  for (const auto& plugin : arguments.plugins) load_plugin(io::expand_home(plugin));
  if (arguments.list) {
    std::cout << cli::listing() << std::flush;
    return 0;
  }
  if (arguments.model.path.empty()) refuse("MODEL is required; --help lists the arguments");
  const auto started = std::chrono::steady_clock::now();
  const auto gate = arguments.gate();
  const auto device = cli::choose_device(arguments.device_choice());
  if (arguments.saving.png && !io::reads_images()) refuse("--save-png needs a build with OpenCV");
  if (const auto exit_code = program.delegate(arguments.ranks)) return *exit_code;
  // Ranks work alone for hours, and exchange only what is on the CPU.
  const auto group = program.join(at::kCPU, {.timeout = 1e6});

  Json description;
  auto job = prepare(arguments, device, description);
  gate.check_comparable(description);
  const bool keeps_images = arguments.saving.tensors || arguments.saving.png;
  const auto identity = identity_of(description, keeps_images);
  const auto difference =
      first_difference(identity, Json::parse(group->broadcast_text(to_text(identity))));
  if (!difference.empty()) refuse("the ranks differ: ", difference, " on rank 0");

  const int64_t kept_images = keeps_images ? job.dataset.size() : kImagesForThePage;
  Evaluation evaluation(std::move(job), group, kept_images);
  const auto name = weakly_canonical(absolute(io::expand_home(arguments.model.path))).stem();
  const io::Path root = group->broadcast_text(
      arguments.output.empty() ? cli::numbered_folder("evaluations" / name, arguments.existing)
                               : io::expand_home(arguments.output));
  OutputFolder folder(root, arguments.existing, identity, evaluation.ledger(), group);
  if (group->leads())
    std::cerr << heading(description, evaluation.plan()) << "output  " << root.string() << "\n";

  const bool finished = evaluation.run([&] {
    folder.save_progress_if_due();
    return !dist::stop_requested();
  });
  if (!finished) {
    if (group->leads()) folder.save_progress();
    throw cli::Stopped("Stopped, and saved; the same command with --resume goes on.");
  }

  auto report = summarise(evaluation);
  report.update(description);
  report["run"] = {
      {"version", cli::version()},
      {"device", c10::DeviceTypeName(device.type(), /*lower_case=*/true)},
      {"ranks", group->size()},
      {"threads", at::get_num_threads()},
      {"batch_size", arguments.batch_size},
      {"seconds",
       std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count()}};
  const auto misses = gate.misses(report);
  if (group->leads()) {
    folder.write_results(evaluation, arguments.saving, report);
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
