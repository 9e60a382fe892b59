#include <temper/core/notice.h>
#include <temper/data/source.h>
#include <temper/train/splits.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

/// A tenth of the images, at most 1000, but one of each class; none if a class cannot spare one.
int64_t usual_validation(const data::Dataset& train) {
  const auto sizes = train.labels.bincount();
  if (sizes.eq(1).any().item<bool>()) return 0;
  return std::max(std::min<int64_t>(1000, train.size() / 10), sizes.gt(0).sum().item<int64_t>());
}

}  // namespace

Splits Splits::read(Recipe& recipe) {
  auto& options = recipe.data;
  const auto located = data::locate(options.name, options.path, recipe.source.fields.texts());
  const auto whole = located.read(data::Split::train);
  if (!whole) refuse(options.path, " has no training set");
  if (whole->classes() < 2) refuse(options.path, " has one class, and a classifier needs two");
  Splits splits{whole->first(options.limit.value_or(whole->size())), {}, {}};
  const auto& pixels = splits.train.pixels;

  if (recipe.evaluation.limit != 0) {
    splits.test = located.read(data::Split::test);
    if (!splits.test)
      notice(options.path + " has no test set, so the run ends without test figures");
  }
  if (auto& test = splits.test) {
    test =
        test->first(recipe.evaluation.limit.value_or(test->size())).with_channels(pixels.size(1));
    if (test->pixels.sizes().slice(1) != pixels.sizes().slice(1)) {
      refuse(options.path, ": the test images are ", shape_text(test->pixels.sizes().slice(1)),
             ", but the training images are ", shape_text(pixels.sizes().slice(1)));
    }
  }

  const bool photographs = located.source->mirrors();
  options.name = located.name;
  recipe.source = data::sources().find(located.name, located.options);
  options.flip = options.flip.value_or(photographs);
  options.crop =
      options.crop.value_or(photographs ? std::min(pixels.size(2), pixels.size(3)) / 8 : 0);
  options.validation = options.validation.value_or(usual_validation(splits.train));
  splits.holdout = data::hold_out(splits.train, *options.validation);
  return splits;
}

std::string Splits::fingerprint() const { return c10::str(train.size(), "-", train.fingerprint()); }

}  // namespace temper::train
