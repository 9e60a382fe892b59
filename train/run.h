#pragma once

#include <temper/eval/report.h>
#include <temper/train/history.h>
#include <temper/train/recipe.h>

namespace temper::train {

/// All that a finished run has made and measured.
struct Run {
  /// The recipe, with every default filled in.
  Recipe recipe;
  History history = {};
  /// The weights of the best and of the last epoch. A run that is read from a folder has neither.
  std::optional<io::OpenedModel> best = {};
  std::optional<io::OpenedModel> last = {};
  /// The evaluation of the best weights that `evaluation.final` asks for.
  std::optional<eval::Report> final = {};
  /// Tells its training images from others.
  std::string data_fingerprint = {};
  /// The run folder; empty if nothing has been written.
  io::Path folder = {};
};

}  // namespace temper::train
