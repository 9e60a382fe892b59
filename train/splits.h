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
  data::Located located;
  /// Without labels unless the recipe names such a file.
  data::Dataset extra = {};

  /// Reads them, and fills in the recipe's defaults that depend on them.
  static Splits read(Recipe& recipe, const data::Located& located);
  /// Gives the images the model's channels, and opens the extra ones.
  void complete(const Recipe& recipe, int64_t channels);
  /// Above the index of every training sample.
  int64_t samples() const { return train.size() + (extra.labels.defined() ? extra.size() : 0); }

  std::string fingerprint() const;
};

/// Finds the recipe's dataset on all ranks together. If it `may_download`, rank 0 is the first to.
data::Located find_dataset(const Recipe& recipe, dist::Group& group, bool may_download);

}  // namespace temper::train
