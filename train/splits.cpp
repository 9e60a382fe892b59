#include <temper/core/notice.h>
#include <temper/data/source.h>
#include <temper/data/sources/arrays.h>
#include <temper/data/subset.h>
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

/// Two datasets that each number their own folders disagree if one lacks a class.
void check_same_classes(const data::Dataset& train, const data::Dataset& test) {
  const auto& known = train.class_names;
  for (int64_t label = 0; label < std::min(test.classes(), train.classes()); ++label) {
    const auto& name = test.class_names[label];
    if (name == known[label] || name == std::to_string(label) ||
        std::ranges::count(known, name) == 0)
      continue;
    refuse("the test set gives the class '", name, "' the label ", label, ", which is '",
           known[label],
           "' in the training set; give both sets the same classes, or name their folder as "
           "data.path");
  }
}

}  // namespace

Splits Splits::of(Recipe& recipe, const data::Dataset& whole, std::optional<data::Dataset> test,
                  bool photographs, bool takes_first) {
  auto& options = recipe.data;
  const auto place = options.path.empty() ? "the dataset" : options.path;
  if (!whole.provenance.has_labels) {
    if (recipe.defense.name != kPython)
      refuse(place, " has no labels, so it needs a defense of your own that does without them");
    if (test || options.validation > 0)
      refuse(place,
             " has no labels, so there is nothing to validate or to test; leave out the "
             "test set, and set data.validation = 0");
    options.validation = 0;
  } else if (whole.classes() < 2) {
    refuse(place, " has one class, and a classifier needs two");
  }
  const auto sizes = whole.image_sizes();
  if (!test && !recipe.evaluation.final_attack.empty())
    refuse("'evaluation.final' needs a test set, and 'evaluation.limit' above 0");
  if (test) {
    test = test->with_channels(sizes[0]);
    if (test->image_sizes() != sizes) {
      refuse(place, ": the test images are ", shape_text(test->image_sizes()),
             ", but the training images are ", shape_text(sizes));
    }
    if (const auto label = test->labels.max().item<int64_t>(); label >= whole.classes())
      refuse(place, ": the test set has the label ", label, ", but the training set has ",
             whole.classes(), " classes");
    check_same_classes(whole, *test);
    test = data::limited(*test, recipe.evaluation.limit);
  }
  Splits splits{takes_first ? whole.first(options.limit.value_or(whole.size()))
                            : data::limited(whole, options.limit),
                {},
                test};
  std::vector<std::string> absent;
  for (const auto& label :
       rows_where(splits.train.labels.bincount({}, whole.classes()) == 0).unbind())
    absent.push_back(whole.class_names[label.item<int64_t>()]);
  if (!absent.empty())
    add_warning(c10::str(absent.size(), " of the ", whole.classes(),
                         " classes have no training image: ", some_of(absent),
                         absent == std::vector<std::string>{"0"} ? "; labels count from 0" : ""));
  if (options.resized_crop > 0 && whole.has_floats())
    add_warning(
        "'data.resized_crop' works on bytes, so it rounds the training images to 256 levels");
  options.flip = options.flip.value_or(photographs);
  options.crop = options.crop.value_or(
      photographs && options.resized_crop == 0 ? std::min(sizes[1], sizes[2]) / 8 : 0);
  options.validation = options.validation.value_or(usual_validation(splits.train));
  splits.holdout = data::hold_out(splits.train, *options.validation);
  return splits;
}

void Splits::complete(const Recipe& recipe, int64_t channels) {
  train = train.with_channels(channels);
  if (test) test = test->with_channels(channels);
  if (const int64_t found = train.image_sizes()[0]; found != channels)
    refuse("the model takes ", channels, " channels, but the images have ", found);
  if (!recipe.data.extra.empty()) extra = data::open_extra_data(recipe.data.extra, train);
}

std::string Splits::fingerprint() const {
  auto own = c10::str(train.size(), "-", train.fingerprint());
  if (!extra.labels.defined()) return own;
  // Reading all extra images could take longer than an epoch.
  return c10::str(own, "+", extra.size(), "-", extra.sampled_fingerprint(extra.size() / 1000 + 1));
}

}  // namespace temper::train
