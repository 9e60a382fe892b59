#include <temper/apps/commands/evaluate_model.h>
#include <temper/apps/runs/evaluation_run.h>
#include <temper/core/notice.h>

#include <ATen/ATen.h>

namespace temper::apps {
namespace {

/// A model that says how its images are to be read, and so is opened before them.
std::optional<Subject> with_own_preprocessing(const io::ModelRequest& request,
                                              const at::TensorOptions& options) {
  const auto entries =
      request.zoo.empty() ? std::vector<io::ZooEntry>() : io::zoo_entries(request.zoo);
  if (!io::is_on_hub(request.path) &&
      std::ranges::all_of(entries, &std::string::empty, &io::ZooEntry::preprocess))
    return std::nullopt;
  auto subject = Subject::load(request, at::zeros({1, 3, 224, 224}, options));
  // A name may stand for a CIFAR model too.
  return subject.preprocessing.empty() ? std::nullopt : std::optional(std::move(subject));
}

/// Loads the models and the data, and says in `description` which they are.
eval::Job prepare(const Command& command, const Arguments& arguments, at::Device device,
                  io::OrderedJson& description) {
  const auto request = command.open_model ? io::ModelRequest{arguments.model.path}
                                          : arguments.request(arguments.model);
  const auto run = command.open_model
                       ? std::nullopt
                       : recipe_of_run(request.path, arguments.data.data.empty(), arguments.trust);
  auto settings = run ? arguments.settings(run->norm, run->eps) : arguments.settings("linf");
  make_plan(settings, {}, !arguments.surrogate.path.empty());  // refuses flags before the slow part

  auto wanted = arguments.data;
  wanted.options = arguments.options_of("data");
  const auto type = arguments.precision == "fp64" ? at::kDouble : at::kFloat;
  auto subject = with_own_preprocessing(request, at::TensorOptions(device).dtype(type));
  if (subject) wanted.models_own = subject->preprocessing;
  auto samples = Samples::read(wanted, run);
  const auto sample = samples.dataset.fetch(0, 1).to(device, type);
  if (!subject)
    subject = command.open_model ? Subject::described(command.open_model(sample), request)
                                 : Subject::load(request, sample);
  samples.fit_to(*subject);
  if (subject->published && norms().contains(subject->published->threat))
    settings = arguments.settings(subject->published->threat, subject->published->eps);
  constexpr int64_t kLargeImage = 16'384;
  eval::Job job{
      subject->classifier,
      samples.dataset,
      settings,
      {},
      device,
      type,
      arguments.batch_size.value_or(sample.size(2) * sample.size(3) > kLargeImage ? 32 : 250)};
  description =
      describe(*subject, samples, settings, arguments.precision, !arguments.surrogate.path.empty());
  if (arguments.surrogate.path.empty()) return job;

  const auto other = Subject::load(arguments.request(arguments.surrogate), sample);
  if (!other.class_names.empty() && !subject->class_names.empty() &&
      other.class_names != subject->class_names) {
    refuse(arguments.surrogate.path, " has other classes than ", arguments.model.path);
  }
  job.surrogate = other.classifier;
  description["transfer_from"] = other.description;
  return job;
}

/// The flag's word, with auto decided. A resumed evaluation keeps what it began with.
std::string settled_precision(const Arguments& arguments, at::Device device,
                              const io::Path& folder) {
  if (arguments.precision != "auto") return arguments.precision;
  const auto stored = arguments.existing == Existing::resume ? OutputFolder::stored_identity(folder)
                                                             : io::OrderedJson();
  auto begun = stored.is_object() && stored["settings"].is_object()
                   ? stored["settings"].value("precision", "")
                   : "";
  if (begun == "fp32" || begun == "tf32") return begun;
  return device.is_cuda() ? "tf32" : "fp32";
}

}  // namespace

io::Path Evaluator::output_folder(const Arguments& arguments) {
  if (arguments.output.empty() && group->leads())
    numbered.emplace("evaluations", io::expand_home(arguments.model.path), arguments.existing);
  return group->broadcast_text(
      arguments.output.empty() && numbered ? numbered->path() : io::expand_home(arguments.output));
}

io::OrderedJson Evaluator::evaluate(const Arguments& arguments) {
  io::OrderedJson description;
  auto job = [&] {
    Doubts doubts;
    auto prepared = prepare(command, arguments, device, description);
    prepared.doubts = doubts.texts;
    return prepared;
  }();
  if (const int64_t channels = job.dataset.image_sizes()[0];
      arguments.saving.png && channels != 1 && channels != 3)
    refuse("--save-png needs grey or RGB images, but these have ", channels,
           " channels; use --save-tensors");
  arguments.gate().check_comparable(description);

  command.folder = output_folder(arguments);
  const auto precision = group->broadcast_text(
      group->leads() ? settled_precision(arguments, device, command.folder) : "");
  description["settings"]["precision"] = precision;
  job.settings.tf32 = precision == "tf32";
  return evaluate_into({command.folder, arguments.existing, arguments.saving}, std::move(job),
                       description, group);
}

}  // namespace temper::apps
