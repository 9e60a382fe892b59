#pragma once

#include <temper/apps/config/eval_flags.h>

namespace temper::apps {

/// One call of eval-robust, once its ranks have met.
struct Evaluator {
  Command& command;
  at::Device device;
  std::shared_ptr<dist::Group> group;
  /// Is kept until the end, when it removes a folder that has stayed empty.
  std::optional<NumberedFolder> numbered = {};

  /// Evaluates one model in one norm, or on corruptions. Every rank gets the report.
  io::OrderedJson evaluate(const Arguments& arguments);

  /// The arguments' output, or else a new folder. All ranks call it together.
  io::Path output_folder(const Arguments& arguments);
};

}  // namespace temper::apps
