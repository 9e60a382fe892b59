#include <temper/core/notice.h>
#include <temper/io/formats/image.h>
#include <temper/io/weights.h>
#include <temper/nn/losses.h>
#include <temper/report/evaluation_report.h>
#include <temper/store/evaluation_folder.h>
#include <temper/store/migrate.h>
#include <temper/store/report_reader.h>

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <regex>

namespace temper::store {
namespace {

constexpr int kProgressFormat = 2;
constexpr const char* kIdentityFile = "evaluation.json";

constexpr std::array kResultFiles{"report.json", "report.html", "samples.csv",
                                  "samples.safetensors", "adversarial.safetensors"};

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

std::optional<eval::Identity> stored_identity(const io::Path& root) try {
  if (!exists(root / kIdentityFile)) return std::nullopt;
  const auto json = read_evaluation_json(root / kIdentityFile);
  return json.contains("parts") ? std::nullopt : std::optional(identity_in(json));
} catch (const report::Json::exception& error) {
  refuse((root / kIdentityFile).string(), " is damaged: ", error.what());
}

void set_aside(const io::Path& root) {
  if (!exists(root) || is_empty(root)) return;
  io::Path aside;
  for (int number = 2; aside.empty() || exists(aside); ++number)
    aside = c10::str(root.string(), "-", number);
  {
    const io::FolderLock unused(root);  // refuses one that is still running
  }
  std::filesystem::rename(root, aside);
  notice(c10::str(root.string(), " held another evaluation, which is now in ", aside.string()));
}

void set_aside_if_other(const io::Path& root, const eval::Identity& identity) {
  const auto stored = stored_identity(root);
  if (!stored || !first_difference(identity, *stored, eval::Agreement::whole).empty())
    set_aside(root);
}

FolderClaim::FolderClaim(const io::Path& root, Existing existing, const eval::Identity& identity) {
  claim(root, existing, report::as_json(identity), [&] {
    const auto stored = stored_identity(root);
    return stored ? first_difference(identity, *stored, eval::Agreement::whole)
                  : "this is one model in one norm, but there are several";
  });
}

FolderClaim::FolderClaim(const io::Path& root, Existing existing,
                         const std::vector<std::string>& parts) {
  claim(root, existing, {{"format", report::kReportFormat}, {"parts", parts}}, [&] {
    const auto stored = read_evaluation_json(root / kIdentityFile).value("parts", report::Json());
    return stored == parts ? "" : c10::str("the parts are ", join(parts), ", but ", stored.dump());
  });
}

void FolderClaim::claim(const io::Path& root, Existing existing, const report::Json& own,
                        const std::function<std::string()>& difference) {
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
  resumes_ = begun && existing == Existing::resume;
  if (resumes_) {
    if (const auto found = difference(); !found.empty()) {
      refuse("cannot resume ", root.string(), ": ", found,
             " in that evaluation; undo the change, or choose another --output");
    }
    return;
  }
  for (const auto& file : progress_files(root)) remove(file);
  if (begun) {
    for (const auto& file : files_named(root / "adversarial", R"(\d{6,}\.png)")) remove(file);
    for (const char* file : kResultFiles) remove(root / file);
  }
  io::write_atomically(root / kIdentityFile, report::to_text(own));
}

EvaluationFolder::EvaluationFolder(io::Path root, Existing existing, const eval::Identity& identity,
                                   attacks::SampleResults& results,
                                   std::shared_ptr<dist::Group> group)
    : root_(std::move(root)), results_(results), group_(std::move(group)) {
  if (group_->leads() && claim_.emplace(root_, existing, identity).resumes()) read_progress();
  for (const auto& [name, tensor] : results_.tensors()) group_->broadcast(tensor);
  create_directories(root_);  // another host may not share rank 0's
}

void EvaluationFolder::read_progress() {
  for (const auto& file : progress_files(root_)) {
    auto stored = io::read_safetensors(file);
    io::check_format(stored, kProgressFormat, file);
    migrate_progress(stored.tensors, results_.passes());
    if (!results_.merge(stored.tensors))
      refuse(file.string(), " does not belong to this evaluation; start again with --overwrite");
  }
}

void EvaluationFolder::save_progress() {
  const auto started = Clock::now();
  io::write_safetensors(root_ / fmt::format("progress-{}.safetensors", group_->rank()),
                        {results_.tensors(), {{io::kFormatKey, std::to_string(kProgressFormat)}}});
  save_due_ =
      started + std::max<Clock::duration>(std::chrono::seconds(2), 100 * (Clock::now() - started));
}

void EvaluationFolder::save_progress_if_due() {
  if (Clock::now() >= save_due_) save_progress();
}

std::map<int64_t, int64_t> EvaluationFolder::write_png_files(
    const eval::Evaluation& evaluation) const {
  const eval::Job& job = evaluation.job();
  create_directories(root_ / "adversarial");
  std::map<int64_t, int64_t> predictions;
  for (int64_t i = 0; i < job.dataset.size(); ++i) {
    const auto verdict = evaluation.verdict(i);
    if (!verdict.has_example()) continue;
    const Threat& threat = evaluation.plan().stages.at(verdict.stage.value()).attack->threat();
    const auto bytes = threat.to_bytes(data::as_floats(job.dataset.fetch(i, i + 1)),
                                       results_.images().narrow(0, i, 1));
    io::write_atomically(root_ / "adversarial" / fmt::format("{:06}.png", i),
                         io::encode_png(bytes[0]));
    const auto saved = data::as_floats(bytes, job.settings.type()).to(job.device);
    predictions[i] = nn::predict(attacks::plain_logits(job.model, saved)).item<int64_t>();
  }
  return predictions;
}

void EvaluationFolder::write_results(const eval::Evaluation& evaluation, const eval::Report& report,
                                     const std::map<int64_t, int64_t>& png_predictions) {
  save_progress();
  for (const auto& file : progress_files(root_)) {
    if (file.stem() != "progress-0") remove(file);
  }
  const auto& [labels, clean_predictions, fails_at, distances, certified_radii, closeness,
               unfinished] = report.samples;
  if (report.adversarial.defined()) {
    io::Tensors examples{
        {"images", report.adversarial}, {"labels", labels}, {"broken", distances.isfinite()}};
    if (unfinished.defined()) examples["unfinished"] = unfinished;
    io::write_safetensors(root_ / "adversarial.safetensors", {examples});
  }
  io::Tensors columns{{"labels", labels},
                      {"clean_predictions", clean_predictions},
                      {"fails_at", fails_at},
                      {"distances", distances}};
  if (certified_radii.defined()) columns["certified_radii"] = certified_radii;
  if (closeness.defined()) columns["closeness"] = closeness;
  if (unfinished.defined()) columns["unfinished"] = unfinished;
  io::write_safetensors(root_ / "samples.safetensors",
                        {columns, {{io::kFormatKey, std::to_string(report::kReportFormat)}}});
  io::write_atomically(root_ / "samples.csv",
                       report::samples_csv(evaluation, report, png_predictions));
  write_report(report);
}

void write_report(const eval::Report& report) {
  if (report.union_of_norms)
    io::write_atomically(report.folder / "samples.csv", report::union_csv(report));
  io::write_atomically(report.folder / "report.html", report::page(report));
  // It comes last, since it marks the evaluation as finished.
  io::write_atomically(report.folder / "report.json", report::to_text(report::as_json(report)));
}

}  // namespace temper::store
