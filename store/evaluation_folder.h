#pragma once

#include <temper/eval/evaluation.h>
#include <temper/io/folder_lock.h>
#include <temper/report/json.h>
#include <temper/store/numbered_folder.h>

#include <chrono>

namespace temper::store {

/// What the evaluation in that folder is of. Nothing if it holds none, or one that has parts.
std::optional<eval::Identity> stored_identity(const io::Path& root);

/// Moves whatever the folder holds to a numbered one beside it.
void set_aside(const io::Path& root);

/// If the folder holds anything but an evaluation of just this, it is moved to the next free name.
void set_aside_if_other(const io::Path& root, const eval::Identity& identity);

/// Keeps a folder for one evaluation while it lives. It refuses to lose another unasked or to
/// resume a different one, and otherwise removes the results that are there.
class FolderClaim {
 public:
  FolderClaim(const io::Path& root, Existing existing, const eval::Identity& identity);
  /// For an evaluation that is made of others, each in a folder of its name inside this one.
  FolderClaim(const io::Path& root, Existing existing, const std::vector<std::string>& parts);

  bool resumes() const { return resumes_; }

 private:
  /// `difference` says what sets this evaluation apart from the stored one.
  void claim(const io::Path& root, Existing existing, const report::Json& own,
             const std::function<std::string()>& difference);

  std::optional<io::FolderLock> lock_;
  bool resumes_ = false;
};

/// The files of one evaluation. Each rank stores its own progress, and rank 0 all else.
class EvaluationFolder {
 public:
  /// Claims the folder, and fills the results on every rank with what is stored.
  EvaluationFolder(io::Path root, Existing existing, const eval::Identity& identity,
                   attacks::SampleResults& results, std::shared_ptr<dist::Group> group);

  void save_progress();
  /// Saves it every few seconds, and seldom enough to cost little.
  void save_progress_if_due();

  /// Writes each adversarial example as an image, and returns the class that the model gives each
  /// file.
  std::map<int64_t, int64_t> write_png_files(const eval::Evaluation& evaluation) const;
  void write_results(const eval::Evaluation& evaluation, const eval::Report& report,
                     const std::map<int64_t, int64_t>& png_predictions);

 private:
  using Clock = std::chrono::steady_clock;

  void read_progress();

  io::Path root_;
  attacks::SampleResults& results_;
  std::shared_ptr<dist::Group> group_;
  std::optional<FolderClaim> claim_;
  Clock::time_point save_due_ = Clock::now();
};

/// Writes report.json and report.html into the report's folder.
void write_report(const eval::Report& report);

}  // namespace temper::store
