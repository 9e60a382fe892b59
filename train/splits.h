#pragma once

#include <temper/data/dataset.h>
#include <temper/train/recipe.h>

namespace temper::train {

/// The images that a recipe trains, validates and tests on.
struct Splits {
  /// Holds the validation images too.
  data::Dataset train;
  data::Holdout holdout;
  std::optional<data::Dataset> test;

  /// Reads them, and fills in the recipe's defaults that depend on them.
  static Splits read(Recipe& recipe);

  std::string fingerprint() const;
};

}  // namespace temper::train
