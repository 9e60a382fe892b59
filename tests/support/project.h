#pragma once

#include <temper/tests/support/process.h>

#include <nlohmann/json.hpp>

namespace temper::test {

/// A user's folder with a small dataset and a recipe for it, whose run folder is "run".
/// The recipe has four epochs of five steps, with a rate drop after the third.
class Project : public TempFolder {
 public:
  Project();

  /// The command for train-robust, with `settings` as --set flags.
  static Words command(const Words& settings = {}, const Words& flags = {});
  /// Throws unless it succeeds.
  Outcome train(const Words& settings = {}, const Words& flags = {}) const;
  Outcome attempt(const Words& settings = {}, const Words& flags = {}) const;

  /// eval-robust on the test device.
  static Words evaluation(const Words& arguments);
  Outcome evaluate(const Words& arguments) const { return run(evaluation(arguments), path()); }
  /// Its JSON, written to the folder "eval"; throws unless it succeeds.
  nlohmann::json report(const Words& arguments) const;

  std::string read(const io::Path& file) const { return io::read_file(*this / file); }
  /// The lines of metrics.jsonl, without their times.
  std::vector<nlohmann::json> metrics(const io::Path& run = "run") const;
  void wait_for(const io::Path& file) const;
  /// Checks that "run" has the weights and the metrics of "straight".
  void check_equals_straight() const;
};

/// Checks that a run and its final evaluation took the test device, and fell back nowhere.
void check_ran_without_fallbacks(const io::Path& run);

/// Settings under which it learns the stripes, however the machine rounds.
inline const Words kUntilLearnt{"optimizer.epochs=12", "optimizer.milestones=10",
                                "data.batch_size=15", "data.crop=0"};

}  // namespace temper::test
