#pragma once

#include <temper/apps/config/subject.h>
#include <temper/data/source.h>

namespace temper::apps {

struct DataRequest {
  /// A dataset's name, its folder, or one of its files. Empty for the run's own data.
  std::string data = {};
  std::optional<data::Split> split = {};
  std::optional<int64_t> limit = {};
  /// The dataset's own. Those of the run stand where it is of the same kind.
  OptionTexts options = {};
  /// The folder of CIFAR-10-C or CIFAR-100-C, which takes the place of `data`.
  std::string corruptions = {};
  /// The preprocessing that the model comes with. It is for image files, unless `options` give
  /// another.
  OptionTexts models_own = {};
};

/// The images that a model is judged on.
struct Samples {
  /// Corruptions have no source.
  data::Located located;
  data::Split split;
  data::Dataset dataset;

  static Samples read(const DataRequest& request, const std::optional<Recipe>& run);

  /// Gives the images the model's channels, and the classes its numbers.
  void fit_to(const Subject& model);

  /// For the report: where they are from, how many, and their hash.
  io::OrderedJson description() const;
};

}  // namespace temper::apps
