#pragma once

#include <temper/apps/runs/outputs.h>
#include <temper/eval/summary.h>
#include <temper/io/folder_lock.h>

#include <chrono>

namespace temper::apps {

using attacks::SampleResults;
using eval::Evaluation;

struct Saving {
  bool tensors = false;
  bool png = false;
};

/// Keeps a folder for one evaluation while it lives. It refuses to lose another unasked, or to
/// resume one with another `identity`, and otherwise removes the results that are there.
class FolderClaim {
 public:
  FolderClaim(const io::Path& root, Existing existing, const io::OrderedJson& identity);

  bool resumes() const { return resumes_; }

 private:
  std::optional<io::FolderLock> lock_;
  bool resumes_;
};

/// The files of one evaluation. Each rank stores its own progress, and rank 0 all else.
class OutputFolder {
 public:
  /// What the evaluation in that folder is of; null if there is none.
  static io::OrderedJson stored_identity(const io::Path& root);

  /// Claims the folder, and fills the results on every rank with what is stored.
  OutputFolder(io::Path root, Existing existing, const io::OrderedJson& identity,
               SampleResults& results, std::shared_ptr<dist::Group> group);

  void save_progress();
  /// The same every few seconds, and seldom enough to cost little.
  void save_progress_if_due();

  /// Adds to `report` what it has saved.
  void write_results(const Evaluation& evaluation, const Saving& saving, io::OrderedJson& report);

 private:
  using Clock = std::chrono::steady_clock;

  void read_progress();
  /// Returns the class that the model gives each file's bytes.
  std::map<int64_t, int64_t> write_png_files(const Evaluation& evaluation) const;

  io::Path root_;
  SampleResults& results_;
  std::shared_ptr<dist::Group> group_;
  std::optional<FolderClaim> claim_;
  Clock::time_point save_due_ = Clock::now();
};

}  // namespace temper::apps
