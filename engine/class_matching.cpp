#include <temper/core/generators.h>
#include <temper/core/notice.h>
#include <temper/data/source.h>
#include <temper/data/sources/corruptions.h>
#include <temper/data/sources/numbered_classes.h>
#include <temper/engine/class_matching.h>
#include <temper/engine/generator_lease.h>
#include <temper/io/formats/json.h>
#include <temper/io/zoo/imagenet.h>
#include <temper/nn/losses.h>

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

/// Hubs and folders spell one name as "Apple Pie" and as "apple_pie".
std::string loosely(std::string name) {
  std::ranges::replace(name, ' ', '-');
  return plain_name(name);
}

bool are_wordnet_ids(const Names& names) {
  return std::ranges::all_of(names, [](const std::string& name) {
    return std::ranges::binary_search(io::imagenet_classes(), name);
  });
}

/// The model's classes by label. Where it has no names they are numbers, or ImageNet's WordNet ids
/// if the data's are among those. TensorFlow's ImageNet models have one more class before them.
Names classes_of(const io::OpenedModel& model, const Names& of_data) {
  auto known = model.class_names;
  const bool knows_them = std::ranges::count(known, of_data.front()) > 0;
  if (auto ids = io::imagenet_classes();
      !knows_them && (known.empty() || known.size() >= ids.size()) && are_wordnet_ids(of_data)) {
    if (model.spec.classes == std::ssize(ids) + 1) ids.insert(ids.begin(), "background");
    if (model.spec.classes == std::ssize(ids)) return ids;
  }
  data::add_numbered_classes(known, model.spec.classes);
  return known;
}

/// One way to give a dataset's classes the model's numbers.
struct Reading {
  /// Each image's label.
  at::Tensor labels;
  Names class_names;
  /// The class of an image that the model does not know, if there is one.
  std::string unknown = {};
};

Reading by_names(const data::Dataset& dataset, const Names& known) {
  std::map<std::string, int64_t> places;
  for (int64_t i = 0; i < std::ssize(known); ++i) places.emplace(known[i], i);
  for (int64_t i = 0; i < std::ssize(known); ++i) places.emplace(loosely(known[i]), i);
  const auto sizes = dataset.labels.bincount({}, dataset.classes());
  Reading reading{{}, known};
  std::vector<int64_t> numbers;
  for (const auto& name : dataset.class_names) {
    auto found = places.find(as_stored(name));
    if (found == places.end()) found = places.find(loosely(as_stored(name)));
    if (found == places.end() && sizes[std::ssize(numbers)].item<bool>()) reading.unknown = name;
    numbers.push_back(found == places.end() ? 0 : found->second);
  }
  reading.labels = at::tensor(numbers, at::kLong).index({dataset.labels});
  return reading;
}

/// At most a few hundred of the `rows`, spread evenly, and the model's class for each.
std::pair<at::Tensor, at::Tensor> some_predictions(const eval::Job& job, const at::Tensor& rows) {
  constexpr int64_t kMostAsked = 256;
  constexpr int64_t kAtOnce = 16;
  const auto places =
      at::linspace(0, rows.numel() - 1, std::min(rows.numel(), kMostAsked), at::kDouble);
  const auto asked = rows.index({places.round().to(at::kLong)});
  const GeneratorLease generators;
  seed_generators(0);
  std::vector<at::Tensor> parts;
  for (const auto& few : asked.split(kAtOnce))
    parts.push_back(nn::predict(attacks::plain_logits(job.model, job.batch(few).images)).cpu());
  return {asked, at::cat(parts)};
}

/// Refuses to number classes by their places if the model steadily gives them each other's numbers.
void check_places(const eval::Job& job, const std::string& place) {
  const auto& dataset = job.dataset;
  const auto [rows, predictions] = some_predictions(job, at::arange(dataset.size()));
  const int64_t classes = dataset.classes();
  const auto labels = dataset.labels.index({rows});
  const auto [found, places] = at::_unique(labels, /*sorted=*/true, /*return_inverse=*/true);
  const auto counts = (places * classes + predictions.clamp(0, classes - 1))
                          .bincount({}, found.numel() * classes)
                          .view({-1, classes});
  const auto [most, usual] = counts.max(1);
  const auto moved = (usual != found) & (most >= 3) & (2 * most > counts.sum(1));
  // A weak model sends several classes to one, and that one's own images too.
  const auto is_sole = usual.bincount({}, classes).index({usual}) == 1;
  const auto others = rows_where(moved & is_sole);
  if (others.numel() < 2) return;
  const auto label = found[others[0]].item<int64_t>();
  refuse(place, " has '", dataset.class_names[label], "' as its class ", label,
         ", but the model has no names and calls those images ", usual[others[0]].item<int64_t>(),
         "; name each folder by the number of its class in the model, or set labels to "
         "\"numbers\" to keep their order");
}

/// Whether the model's predictions clearly follow the first labels, or clearly the second. Nothing
/// if they leave that open. Where the first are the `usual` reading, they stand unless they do much
/// worse.
std::optional<bool> prefers_first(const eval::Job& job, const Reading& first, const Reading& second,
                                  bool usual = false) {
  const auto differing = rows_where(first.labels != second.labels);
  if (differing.numel() == 0) return true;
  at::Tensor rows;
  at::Tensor predictions;
  std::tie(rows, predictions) = some_predictions(job, differing);
  const auto hits = [&](const Reading& reading) {
    return predictions.eq(reading.labels.index({rows})).sum().item<double>();
  };
  const auto [ours, theirs] = std::pair(hits(first), hits(second));
  const auto asked = static_cast<double>(rows.numel());
  if (usual && theirs - ours < std::max(2.0, asked / 4)) return true;
  const double most = std::max(ours, theirs);
  const bool is_clear = std::abs(ours - theirs) > 3 * std::sqrt(ours + theirs) ||
                        (ours * theirs == 0 && most >= std::max(3.0, 0.8 * asked));
  return is_clear ? std::optional(ours > theirs) : std::nullopt;
}

/// Folders called 1, 2 and 10 may have been numbered by value, or sorted as text as torchvision
/// does.
Reading of_numbered_folders(const eval::Job& job, const Names& known, const std::string& place) {
  const auto& dataset = job.dataset;
  const auto& options = dataset.provenance.options;
  const auto order = options.contains("class_order") ? options.at("class_order").text() : "auto";
  const auto& names = dataset.class_names.size() == known.size() ? dataset.class_names : known;
  auto [as_text, by_value] = std::pair(names, names);
  std::ranges::sort(as_text);
  data::sort_as_numbers(by_value);
  const auto [text, number] = std::pair(by_names(dataset, as_text), by_names(dataset, by_value));
  if (order != "auto" || !text.unknown.empty()) return order == "text" ? text : number;
  const auto is_text = prefers_first(job, text, number);
  if (!is_text)
    refuse(
        place,
        " has numbered folders, and the model's predictions do not show how it counts them; set "
        "data.class_order to \"number\", or to \"text\" if 10 comes before 2, as in torchvision");
  return *is_text ? text : number;
}

/// Labels that a program or a list has stated are never renumbered unasked.
void check_stated(const eval::Job& job, const Reading& named, bool model_has_names,
                  const std::string& place) {
  const auto& dataset = job.dataset;
  if (!named.unknown.empty()) return;
  if (prefers_first(job, {dataset.labels, {}}, named, /*usual=*/!model_has_names) == true) return;
  const auto image = rows_where(dataset.labels != named.labels)[0];
  const auto label = dataset.labels[image].item<int64_t>();
  refuse(place, " gives the class '", dataset.class_names[label], "' the label ", label,
         ", but it is the model's ", named.labels[image].item<int64_t>(),
         "; set labels to \"names\" to match the classes by name, or to \"numbers\" to keep the "
         "labels");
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

data::Dataset matched_to(const io::OpenedModel& model, const eval::Job& job, Labels labels) {
  auto dataset = job.dataset;
  const auto origin = dataset.provenance;
  const auto place = origin.path.empty() ? "the dataset" : origin.path;
  if (origin.name == data::kCorruptionsName && dataset.classes() != model.spec.classes)
    refuse(place, " has ", dataset.classes(), " classes, but the model has ", model.spec.classes);
  const auto known = classes_of(model, dataset.class_names);
  const bool model_has_names = !model.class_names.empty() && !only_numbers(known);
  const auto read_as = [&](const Reading& reading) {
    std::tie(dataset.labels, dataset.class_names) = std::tie(reading.labels, reading.class_names);
    return dataset;
  };
  // The data's names stay where the model has none.
  Reading as_numbers{dataset.labels,
                     only_numbers(dataset.class_names) ? known : dataset.class_names};
  data::add_numbered_classes(as_numbers.class_names,
                             std::max(dataset.classes(), model.spec.classes));
  if (labels == Labels::numbers) return read_as(as_numbers);

  const auto named = by_names(dataset, known);
  const auto refuse_unknown = [&](const std::string& name) {
    refuse(place, " has the class '", name, "', which the model does not know; ",
           suggest(name, known),
           ". If the classes are in the model's order, set labels to \"numbers\"");
  };
  if (labels == Labels::names) {
    if (!named.unknown.empty()) refuse_unknown(named.unknown);
    return read_as(named);
  }

  const bool are_folders = !origin.states_labels && origin.name != "webdataset" &&
                           origin.name != data::kCorruptionsName && origin.name != kGiven &&
                           !dataset.images->file(0).empty();
  if (!are_folders && only_numbers(dataset.class_names)) return read_as(as_numbers);
  // A dataset that has numbered its own classes may lack one of the model's.
  const bool may_be_shifted = origin.name == kGiven && !named.unknown.empty() && !model_has_names &&
                              dataset.classes() != model.spec.classes;
  if ((origin.states_labels || origin.name == kGiven) && !may_be_shifted) {
    check_stated(job, named, model_has_names, place);
    if (model_has_names && !named.unknown.empty())
      check_same_order(dataset.class_names, known, named.unknown, place);
    return read_as(as_numbers);
  }

  const bool has_every_class = dataset.classes() == model.spec.classes;
  if (auto numbers = dataset.class_names;
      are_folders && model.class_names.empty() && data::sort_as_numbers(numbers)) {
    if (const auto reading = of_numbered_folders(job, known, place); reading.unknown.empty())
      return read_as(reading);
  }
  if (named.unknown.empty()) {
    // A network may have kept its 1000 outputs when it was fine-tuned on a few WordNet folders.
    const auto by_name =
        model.class_names.empty() ? prefers_first(job, named, as_numbers, /*usual=*/true) : true;
    if (!by_name)
      refuse(place,
             " has WordNet ids as its classes, and the model's predictions do not show how it "
             "numbers them; set labels to \"names\" for ImageNet's numbers, or to \"numbers\" for "
             "their sorted order");
    const bool is_fine_tuned = !*by_name;
    if (is_fine_tuned)
      add_warning(
          "the classes are numbered from 0 in sorted order, and not as ImageNet's, since the "
          "model's predictions follow that");
    return read_as(is_fine_tuned ? as_numbers : named);
  }
  if (are_folders && model_has_names) refuse_unknown(named.unknown);
  if (!only_numbers(dataset.class_names) && !has_every_class) {
    refuse(place, " has ", dataset.classes(), " classes, but the model has ", model.spec.classes,
           ", and no names to match them by; ",
           are_folders ? "name each folder by the number of its class in the model, or " : "",
           "set labels to \"numbers\" if they are its first classes");
  }
  if (model_has_names) check_same_order(dataset.class_names, known, named.unknown, place);
  // It was trained on bare numbers, which need not have followed the folders' order.
  if (are_folders && !model.class_names.empty()) check_places(job, place);
  return read_as(as_numbers);
}

}  // namespace temper::engine
