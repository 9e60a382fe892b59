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
  /// The extra training data, which has no labels unless the recipe names a file of it.
  data::Dataset extra = {};

  /// Applies the recipe's limits, and fills in its defaults that depend on the images. They are
  /// `photographs` if a mirrored one keeps its class. A limit is as `data::limited` has it, unless
  /// it `takes_first` the training images whatever their order.
  static Splits of(Recipe& recipe, const data::Dataset& whole, std::optional<data::Dataset> test,
                   bool photographs, bool takes_first = false);
  /// Gives the images the model's channels, and opens the extra ones.
  void complete(const Recipe& recipe, int64_t channels);
  /// Above the index of every training sample.
  int64_t samples() const { return train.size() + (extra.labels.defined() ? extra.size() : 0); }

  std::string fingerprint() const;
};

}  // namespace temper::train
