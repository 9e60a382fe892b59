#include <temper/core/notice.h>
#include <temper/data/source.h>
#include <temper/data/sources/corruptions.h>
#include <temper/engine/class_matching.h>
#include <temper/io/formats/json.h>
#include <temper/io/zoo/imagenet.h>

namespace temper::engine {
namespace {

using Names = std::vector<std::string>;

bool only_numbers(const Names& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  return true;
}

/// As weights store it, with a mark for each byte that is not UTF-8.
std::string as_stored(const std::string& name) {
  return io::Json::parse(io::Json(name).dump(-1, ' ', false, io::Json::error_handler_t::replace));
}

/// The model's classes by label. Where it has no names they are numbers, in the order asked for, or
/// ImageNet's WordNet ids if the data's are among those.
Names classes_of(const io::OpenedModel& model, const Names& of_data, bool in_text_order) {
  const auto& ids = io::imagenet_classes();
  if (model.class_names.empty() && model.spec.classes == std::ssize(ids) &&
      std::ranges::all_of(
          of_data, [&](const std::string& name) { return std::ranges::binary_search(ids, name); }))
    return ids;
  Names known = model.class_names;
  while (std::ssize(known) < model.spec.classes) known.push_back(std::to_string(known.size()));
  if (model.class_names.empty() && in_text_order) std::ranges::sort(known);
  return known;
}

/// For labels that are taken as they are, although both sides have names and some differ.
void check_same_order(const Names& of_data, const Names& of_model, const std::string& unknown,
                      const std::string& place) {
  for (size_t label = 0; label < of_data.size(); ++label) {
    const auto found =
        static_cast<size_t>(std::ranges::find(of_model, of_data[label]) - of_model.begin());
    if (found == label || found == of_model.size()) continue;
    refuse(place, " has the class '", unknown, "', which the model does not know, and '",
           of_data[label], "' is its label ", label, " but the model's ", found,
           "; give the images as class folders with the model's names");
  }
  add_warning(c10::str(place, " has the class '", unknown,
                       "', which the model does not know; its labels are taken to be the model's"));
}

}  // namespace

data::Dataset matched_to(const io::OpenedModel& model, data::Dataset dataset) {
  const auto origin = dataset.provenance;
  const auto place = origin.path.empty() ? "the dataset" : origin.path;
  const bool is_corrupted = origin.name == data::kCorruptionsName;
  dataset = dataset.with_channels(model.spec.channels);
  if (is_corrupted && dataset.classes() != model.spec.classes) {
    refuse(place, " has ", dataset.classes(), " classes, but the model has ", model.spec.classes);
  }
  const bool folders =
      !is_corrupted && origin.name != "webdataset" && !dataset.images->file(0).empty();
  const auto order =
      origin.options.contains("class_order") ? origin.options.at("class_order").text() : "auto";
  const auto known = classes_of(model, dataset.class_names, order == "text");
  const auto sizes = dataset.labels.bincount({}, dataset.classes());
  std::vector<int64_t> numbers;
  std::string unknown;
  for (const auto& name : dataset.class_names) {
    const auto found = std::ranges::find(known, as_stored(name));
    if (found == known.end() && sizes[std::ssize(numbers)].item<bool>()) unknown = name;
    numbers.push_back(found - known.begin());
  }
  // Nothing tells whether a nameless model's folders were sorted as 1, 2, 10 or as 1, 10, 2.
  const bool as_sorted = model.class_names.empty() && dataset.classes() == model.spec.classes;
  if (folders && model.class_names.empty() && order == "auto" && unknown.empty() &&
      data::order_is_ambiguous(known)) {
    add_warning(c10::str("the folders are numbered, and are ",
                         as_sorted
                             ? "sorted as text, as torchvision does, so that 10 comes before 2"
                             : "taken as the labels themselves",
                         "; if the model counts otherwise, set data.class_order to \"",
                         as_sorted ? "number" : "text", "\""));
  } else if (folders && as_sorted && order == "auto" &&
             data::order_is_ambiguous(dataset.class_names)) {
    add_warning(
        "the folders are numbered, and are sorted as text; if the model counts otherwise, set "
        "data.class_order to \"number\"");
  }
  if (unknown.empty() && !as_sorted) {
    dataset.labels = at::tensor(numbers, at::kLong).index({dataset.labels});
    dataset.class_names = known;
    return dataset;
  }
  if (folders && !model.class_names.empty() && !only_numbers(known)) {
    refuse(place, " has the class '", unknown, "', which the model does not know; ",
           suggest(unknown, known));
  }
  if (!only_numbers(dataset.class_names) && dataset.classes() != model.spec.classes) {
    refuse(place, " has ", dataset.classes(), " classes, but the model has ", model.spec.classes,
           folders ? ", and no names to match them by; name each folder by the number of its class "
                     "in the model"
                   : "");
  }
  if (!model.class_names.empty() && !only_numbers(known) && !only_numbers(dataset.class_names))
    check_same_order(dataset.class_names, known, unknown, place);
  if (only_numbers(dataset.class_names) && dataset.classes() <= model.spec.classes)
    dataset.class_names = known;
  return dataset;
}

}  // namespace temper::engine
