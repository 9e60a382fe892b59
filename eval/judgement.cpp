#include <temper/cli/program.h>
#include <temper/dist/stop.h>
#include <temper/eval/judgement.h>
#include <temper/eval/report.h>

#include <ATen/Parallel.h>

#include <iostream>

namespace temper::eval {
namespace {

bool keeps_images(const Output& output) { return output.saving.tensors || output.saving.png; }

/// What must be the same on all ranks and after a resume. Files may have moved.
Json identity_of(Json description, const Output& output) {
  for (auto& part : description) part.erase("path");
  description["saves images"] = keeps_images(output);
  return description;
}

}  // namespace

Json describe(const Subject& subject, const Samples& samples, const Settings& settings,
              const std::string& precision, bool transfer) {
  Json description{{"model", subject.description},
                   {"data", samples.description()},
                   {"settings", as_json(settings)}};
  description["settings"]["precision"] = precision;
  description["settings"]["transfer"] = transfer;
  if (subject.published) description["published"] = as_json(*subject.published);
  return description;
}

bool holds_evaluation(const Output& output, const Json& description) {
  const auto file = output.root / OutputFolder::kIdentityFile;
  return exists(file) &&
         first_difference(identity_of(description, output), read_json(file)).empty();
}

Json judge_into(const Output& output, Job job, const Json& description,
                const std::shared_ptr<dist::Group>& group) {
  const auto started = std::chrono::steady_clock::now();
  const auto identity = identity_of(description, output);
  const auto difference =
      first_difference(identity, Json::parse(group->broadcast_text(to_text(identity))));
  if (!difference.empty()) refuse("the ranks differ: ", difference, " on rank 0");

  constexpr int64_t kImagesForThePage = 100;
  const int64_t kept_images = keeps_images(output) ? job.dataset.size() : kImagesForThePage;
  Evaluation evaluation(std::move(job), group, kept_images);
  OutputFolder folder(output.root, output.existing, identity, evaluation.ledger(), group);
  if (group->leads())
    std::cerr << heading(description, evaluation.plan()) << "output  " << output.root.string()
              << "\n";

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
      {"device", c10::DeviceTypeName(evaluation.job().device.type(), /*lower_case=*/true)},
      {"ranks", group->size()},
      {"threads", at::get_num_threads()},
      {"batch_size", evaluation.job().batch_size},
      {"seconds",
       std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count()}};
  if (group->leads()) folder.write_results(evaluation, output.saving, report);
  return report;
}

}  // namespace temper::eval
