#pragma once

#include <temper/core/monitor.h>
#include <temper/data/source.h>
#include <temper/train/recipe.h>

namespace temper::engine {

struct DataRequest {
  /// A dataset's name, its folder, or one of its files. Empty for the run's own data.
  std::string data = {};
  std::optional<data::Split> split = {};
  std::optional<int64_t> limit = {};
  /// The dataset's own. Those of the run stand where it is of the same kind.
  Options options = {};
  /// The folder of CIFAR-10-C or CIFAR-100-C, which takes the place of `data`.
  std::string corruptions = {};
  /// The preprocessing that the model comes with. It is for image files, unless `options` give
  /// another.
  Options models_own = {};
  /// The recipe of the run whose model is to be evaluated.
  std::optional<train::Recipe> run = {};
};

/// Reads the test set, unless the request names another split. A named dataset that is missing is
/// downloaded, which the monitor is told of.
data::Dataset open_dataset(const DataRequest& request, Monitor* monitor = nullptr);

}  // namespace temper::engine
