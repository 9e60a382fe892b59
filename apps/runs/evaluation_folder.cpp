#include <temper/apps/reports/evaluation_report.h>
#include <temper/apps/runs/evaluation_folder.h>
#include <temper/io/formats/image.h>
#include <temper/io/weights.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <regex>

namespace temper::apps {
namespace {

constexpr int kProgressFormat = 1;
constexpr const char* kIdentityFile = "evaluation.json";

constexpr std::array kResultFiles{"report.json", "report.html", "samples.csv",
                                  "adversarial.safetensors"};

std::vector<io::Path> files_named(const io::Path& folder, const char* pattern) {
  const std::regex wanted(pattern);
  std::vector<io::Path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    if (std::regex_match(entry.path().filename().string(), wanted)) files.push_back(entry);
  }
  return files;
}

std::vector<io::Path> progress_files(const io::Path& folder) {
  return files_named(folder, R"(progress-\d+\.safetensors)");
}

}  // namespace

FolderClaim::FolderClaim(const io::Path& root, Existing existing, const io::OrderedJson& identity)
    : resumes_(existing == Existing::resume && exists(root / kIdentityFile)) {
  const bool begun = exists(root / kIdentityFile);
  for (const char* file : kResultFiles) {
    if (begun || !exists(root / file)) continue;
    refuse((root / file).string(),
           " was not written by an evaluation, which would replace it; choose another --output");
  }
  if (begun && existing == Existing::refuse) {
    refuse(root.string(),
           " holds an evaluation already; pass --resume to go on with it or --overwrite to "
           "replace it, or choose another --output");
  }
  lock_.emplace(root);
  if (resumes_) {
    auto stored_as = OutputFolder::stored_identity(root);
    if (identity.contains("draws") && !stored_as.contains("draws")) stored_as["draws"] = 1;
    if (!stored_as.contains("attacks"))
      stored_as["attacks"] = identity.value("attacks", io::OrderedJson());
    if (const auto difference = eval::first_difference(identity, stored_as); !difference.empty()) {
      refuse("cannot resume ", root.string(), ": ", difference,
             " in that evaluation; undo the change, or choose another --output");
    }
    return;
  }
  for (const auto& file : progress_files(root)) remove(file);
  if (begun) {
    for (const auto& file : files_named(root / "adversarial", R"(\d{6,}\.png)")) remove(file);
    for (const char* file : kResultFiles) remove(root / file);
  }
  io::write_atomically(root / kIdentityFile, eval::to_text(identity));
}

io::OrderedJson OutputFolder::stored_identity(const io::Path& root) {
  if (!exists(root / kIdentityFile)) return {};
  auto stored = eval::read_json(root / kIdentityFile);
  stored.erase("published");
  stored["settings"] = eval::current_settings(stored["settings"]);
  return stored;
}

OutputFolder::OutputFolder(io::Path root, Existing existing, const io::OrderedJson& identity,
                           SampleResults& results, std::shared_ptr<dist::Group> group)
    : root_(std::move(root)), results_(results), group_(std::move(group)) {
  if (group_->leads() && claim_.emplace(root_, existing, identity).resumes()) read_progress();
  for (const auto& [name, tensor] : results_.tensors()) group_->broadcast(tensor);
  create_directories(root_);  // another host may not share rank 0's
}

void OutputFolder::read_progress() {
  for (const auto& file : progress_files(root_)) {
    const auto stored = io::read_safetensors(file);
    io::check_format(stored, kProgressFormat, file);
    if (!results_.merge(stored.tensors))
      refuse(file.string(), " does not belong to this evaluation; start again with --overwrite");
  }
}

void OutputFolder::save_progress() {
  const auto started = Clock::now();
  io::write_safetensors(root_ / fmt::format("progress-{}.safetensors", group_->rank()),
                        {results_.tensors(), {{io::kFormatKey, std::to_string(kProgressFormat)}}});
  save_due_ =
      started + std::max<Clock::duration>(std::chrono::seconds(2), 100 * (Clock::now() - started));
}

void OutputFolder::save_progress_if_due() {
  if (Clock::now() >= save_due_) save_progress();
}

std::map<int64_t, int64_t> OutputFolder::write_png_files(const Evaluation& evaluation) const {
  const eval::Job& job = evaluation.job();
  create_directories(root_ / "adversarial");
  std::map<int64_t, int64_t> predictions;
  for (int64_t i = 0; i < job.dataset.size(); ++i) {
    const auto verdict = evaluation.verdict(i);
    if (!verdict.has_example()) continue;
    const Threat& threat = evaluation.plan().stages.at(verdict.stage.value()).attack->threat();
    const auto bytes =
        threat.to_bytes(job.dataset.fetch(i, i + 1) / 255, results_.images().narrow(0, i, 1));
    io::write_atomically(root_ / "adversarial" / fmt::format("{:06}.png", i),
                         io::encode_png(bytes[0]));
    const auto saved = bytes.to(job.type).div(255).to(job.device);
    predictions[i] = nn::predict(attacks::plain_logits(job.model, saved)).item<int64_t>();
  }
  return predictions;
}

void OutputFolder::write_results(const Evaluation& evaluation, const Saving& saving,
                                 io::OrderedJson& report) {
  const auto& dataset = evaluation.job().dataset;
  save_progress();
  for (const auto& file : progress_files(root_)) {
    if (file.stem() != "progress-0") remove(file);
  }
  if (saving.tensors) {
    const auto broken = at::empty({dataset.size()}, at::kBool);
    for (int64_t i = 0; i < dataset.size(); ++i)
      broken.mutable_data_ptr<bool>()[i] = results_.found_by(i).has_value();
    const auto& found = results_.images();
    const auto images = at::where(by_sample(broken, found), found,
                                  dataset.fetch(0, dataset.size()).to(found.dtype()) / 255);
    io::write_safetensors(root_ / "adversarial.safetensors",
                          {{{"images", images}, {"labels", dataset.labels}, {"broken", broken}}});
  }
  std::map<int64_t, int64_t> png_predictions;
  if (saving.png) {
    png_predictions = write_png_files(evaluation);
    report["png"] = {
        {"saved", png_predictions.size()},
        {"misclassified", std::ranges::count_if(png_predictions, [&](const auto& saved) {
           return !dataset.labels[saved.first].eq(saved.second).template item<bool>();
         })}};
  }
  io::write_atomically(root_ / "samples.csv", samples_csv(evaluation, png_predictions));
  io::write_atomically(root_ / "report.html", report_page(report, evaluation));
  io::write_atomically(root_ / "report.json", eval::to_text(report));
}

}  // namespace temper::apps
