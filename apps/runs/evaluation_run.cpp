#include <temper/apps/process/program.h>
#include <temper/apps/process/terminal.h>
#include <temper/apps/reports/data_summary.h>
#include <temper/apps/reports/evaluation_report.h>
#include <temper/apps/runs/evaluation_run.h>
#include <temper/apps/runs/rank_records.h>
#include <temper/eval/corruptions.h>

#include <ATen/Parallel.h>

#include <iostream>

namespace temper::apps {
namespace {

bool keeps_images(const Output& output) { return output.saving.tensors || output.saving.png; }

/// What must be the same on all ranks and after a resume. Files may have moved.
io::OrderedJson identity_of(io::OrderedJson description, const Output& output) {
  description.erase("read");
  description.erase("published");
  for (auto& part : description) part.erase("path");
  description["saves images"] = keeps_images(output);
  return description;
}

/// The same with all that follows from the settings, so that no option of any attack is left out.
io::OrderedJson with_plan(io::OrderedJson identity, const eval::Plan& plan) {
  identity["draws"] = plan.draws;
  for (size_t i = 1; i < plan.stages.size(); ++i)
    identity["attacks"][c10::str(i, ", ", plan.stages[i].name, ",")] = plan.stages[i].options;
  return identity;
}

struct SavingTerminal final : Terminal {
  SavingTerminal(bool visible, OutputFolder& folder) : Terminal(visible), folder(folder) {}

  bool proceed() override {
    folder.save_progress_if_due();
    return Terminal::proceed();
  }

  OutputFolder& folder;
};

}  // namespace

io::OrderedJson describe(const Subject& subject, const Samples& samples,
                         const eval::Settings& settings, const std::string& precision,
                         bool transfer) {
  io::OrderedJson description{{"model", subject.description},
                              {"data", samples.description()},
                              {"settings", as_json(settings)}};
  description["read"] = data_summary(samples.dataset);
  description["settings"]["precision"] = precision;
  description["settings"]["transfer"] = transfer;
  if (subject.published) description["published"] = eval::as_json(*subject.published);
  return description;
}

bool holds_evaluation(const Output& output, const io::OrderedJson& description) {
  auto stored = OutputFolder::stored_identity(output.root);
  if (stored.is_null()) return false;
  stored.erase("draws");
  stored.erase("attacks");
  return eval::first_difference(identity_of(description, output), stored).empty();
}

io::OrderedJson evaluate_into(const Output& output, eval::Job job,
                              const io::OrderedJson& description,
                              const std::shared_ptr<dist::Group>& group) {
  const auto started = std::chrono::steady_clock::now();
  const Fallbacks fallbacks;
  const auto device = job.device;
  const auto identity = identity_of(description, output);
  const auto difference = eval::first_difference(
      identity, io::OrderedJson::parse(group->broadcast_text(eval::to_text(identity))));
  if (!difference.empty()) refuse("the ranks differ: ", difference, " on rank 0");

  // A folder that does not state its draws took each verdict from one.
  const auto stored = group->leads() && output.existing == Existing::resume
                          ? OutputFolder::stored_identity(output.root)
                          : io::OrderedJson();
  if (group->broadcast_text(stored.is_object() && !stored.contains("draws") ? "one" : "") == "one")
    job.settings.draws = job.settings.draws.value_or(1);

  constexpr int64_t kImagesForThePage = 100;
  const int64_t kept_images = keeps_images(output) ? job.dataset.size() : kImagesForThePage;
  Evaluation evaluation(std::move(job), group, kept_images);
  OutputFolder folder(output.root, output.existing, with_plan(identity, evaluation.plan()),
                      evaluation.results(), group);
  auto shown = description;
  shown["precision"] = precisions(evaluation);
  shown["run"]["devices"] = gather_rank_records(device, fallbacks, *group);
  if (group->leads())
    std::cerr << heading(shown, evaluation.plan()) << "output  " << output.root.string() << "\n";

  if (SavingTerminal terminal(group->leads(), folder); !evaluation.run(terminal)) {
    if (group->leads()) folder.save_progress();
    throw Stopped("Stopped, and saved; the same command with --resume goes on.");
  }

  auto report =
      evaluation.plan().threats.empty() ? summarise_corruptions(evaluation) : summarise(evaluation);
  report.update(description);
  report["run"] = {
      {"version", version()},
      {"device", c10::DeviceTypeName(device.type(), /*lower_case=*/true)},
      {"devices", gather_rank_records(device, fallbacks, *group)},
      {"ranks", group->size()},
      {"threads", at::get_num_threads()},
      {"batch_size", evaluation.job().batch_size},
      {"seconds",
       std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count()}};
  if (group->leads()) folder.write_results(evaluation, output.saving, report);
  return report;
}

}  // namespace temper::apps
