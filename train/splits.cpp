#include <temper/cli/progress.h>
#include <temper/core/notice.h>
#include <temper/data/arrays.h>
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

data::Located find_dataset(const Recipe& recipe, dist::Group& group, bool may_download) {
  const auto& [name, path] = std::tie(recipe.data.name, recipe.data.path);
  const auto options = recipe.source.fields.texts();
  if (!may_download) {
    if (!name.empty() && data::would_download(*recipe.source.build(), path))
      refuse(path, " holds no ", name, "; a run would download it, but --dry-run writes nothing");
    return data::locate(name, path, options);
  }
  if (!group.leads()) group.wait_for_all();
  auto located = data::obtain(name, path, options, cli::download_bars());
  if (group.leads()) group.wait_for_all();
  group.wait_for_all();  // other hosts may have had to download too
  return located;
}

Splits Splits::read(Recipe& recipe, const data::Located& located) {
  auto& options = recipe.data;

  const auto whole = located.read(data::Split::train);
  if (!whole) refuse(options.path, " has no training set");
  if (whole->classes() < 2) refuse(options.path, " has one class, and a classifier needs two");
  Splits splits{whole->first(options.limit.value_or(whole->size())), {}, {}, located};
  const auto& pixels = splits.train.pixels;

  if (recipe.evaluation.limit != 0) {
    splits.test = located.read(data::Split::test);
    if (!splits.test)
      notice(options.path + " has no test set, so the run ends without test figures");
  }
  if (!splits.test && !recipe.evaluation.final_attack.empty())
    refuse("'evaluation.final' needs a test set, and 'evaluation.limit' above 0");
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

void Splits::complete(const Recipe& recipe, int64_t channels) {
  train = train.with_channels(channels);
  if (test) test = test->with_channels(channels);
  if (train.pixels.size(1) != channels)
    refuse("the model takes ", channels, " channels, but the images have ", train.pixels.size(1));
  if (!recipe.data.extra.empty()) extra = data::open_extra_data(recipe.data.extra, train);
}

std::string Splits::fingerprint() const {
  auto own = c10::str(train.size(), "-", train.fingerprint());
  if (!extra.labels.defined()) return own;
  // Reading all extra images could take longer than an epoch.
  const auto some = extra.pixels.slice(0, 0, extra.size(), extra.size() / 1000 + 1);
  return c10::str(own, "+", extra.size(), "-", data::Dataset{some, extra.labels}.fingerprint());
}

}  // namespace temper::train
