#include <temper/apps/config/samples.h>
#include <temper/apps/process/terminal.h>
#include <temper/core/notice.h>
#include <temper/data/sources/corruptions.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/io/digest.h>
#include <temper/io/zoo/imagenet.h>

#include <ATen/ATen.h>

namespace temper::apps {
namespace {

using data::Split;
using Names = std::vector<std::string>;

data::Located find_data(const DataRequest& request, const std::optional<Recipe>& run) {
  const auto& given = request.data;
  if (given.empty() && !run) refuse("--data is missing; only a run folder knows its own data");
  const auto path = io::expand_home(given);
  if (!given.empty() && exists(path)) {
    if (request.options.contains("list") && data::holds_images(path))
      return data::locate("folders", path, request.options);
    const auto located = data::locate("", path);
    // The files alone do not tell Fashion-MNIST from MNIST, but the run does.
    std::error_code gone;
    const bool runs_own = run && equivalent(located.folder, run->data.path, gone);
    return runs_own ? data::locate(run->data.name, path) : located;
  }
  if (run && (given.empty() || given == run->data.name))
    return data::locate(run->data.name, run->data.path, run->source.fields.texts());
  if (std::ranges::count(data::sources().names(), lower_case(given)) == 0) {
    refuse("--data ", given, " is neither a file, a folder, nor one of ",
           join(data::sources().names()));
  }
  return data::obtain(given, data::usual_folder(), {}, download_bars());
}

data::Located with_options(const data::Located& located, const DataRequest& request,
                           const std::optional<Recipe>& run) {
  auto options = request.options;
  auto usual = run && run->data.name == located.name ? run->source.fields.texts() : OptionTexts();
  if (data::is_of_image_files(located.name)) {
    if (!request.models_own.empty()) usual = request.models_own;
    // The keys make one preprocessing, and a run's list is of its own images.
    constexpr auto kKeys = data::PreprocessingOptions::kKeys;
    if (std::ranges::any_of(kKeys, [&](const char* key) { return options.contains(key); })) {
      for (const char* key : kKeys) usual.erase(key);
      const auto own = data::preprocessing_in(request.models_own).text();
      if (!own.empty() && own != data::preprocessing_in(options).text())
        doubt("the preprocessing is not the model's own, which is: " + own);
    }
    if (!request.data.empty()) usual.erase("list");
    usual.erase("stream");
  }
  options.merge(usual);
  return data::locate(located.name, located.file.empty() ? located.folder : located.file, options);
}

Split choose_split(const DataRequest& request, const data::Located& located) {
  const auto path = io::expand_home(request.data);
  const auto usual = [&] {
    return request.split.value_or(located.source->has_splits(located.folder) || request.data.empty()
                                      ? Split::test
                                      : Split::train);
  };
  if (!is_regular_file(path)) return usual();
  const auto of_file = located.source->split_of(path.filename());
  if (!of_file && located.folder == path) return usual();
  if (!of_file)
    refuse(path.string(), " is not one of the files of ", located.name, ": ",
           located.source->layout());
  if (request.split && request.split != of_file)
    refuse(path.string(), " is not of the split that --split names");
  return *of_file;
}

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
Names classes_of(const Subject& model, const Names& of_data, bool in_text_order) {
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
                      const io::Path& place) {
  for (size_t label = 0; label < of_data.size(); ++label) {
    const auto found =
        static_cast<size_t>(std::ranges::find(of_model, of_data[label]) - of_model.begin());
    if (found == label || found == of_model.size()) continue;
    refuse(place.string(), " has the class '", unknown, "', which the model does not know, and '",
           of_data[label], "' is its label ", label, " but the model's ", found,
           "; give the images as class folders with the model's names");
  }
  doubt(c10::str(place.string(), " has the class '", unknown,
                 "', which the model does not know; its labels are taken to be the model's"));
}

}  // namespace

Samples Samples::read(const DataRequest& request, const std::optional<Recipe>& run) {
  if (!request.corruptions.empty()) {
    Fields().parse(request.options, "--corruptions");
    auto folder = io::expand_home(request.corruptions);
    if (!exists(folder) && exists(data::usual_folder() / folder))
      folder = data::usual_folder() / folder;
    if (!is_directory(folder)) refuse("--corruptions ", request.corruptions, ": no such folder");
    // Named, because GCC 12 destroys a nested aggregate twice if a later member throws.
    const data::Located located{"corruptions", nullptr, folder};
    return {located, Split::test, data::open_corruptions(folder, request.limit)};
  }
  const auto located = with_options(find_data(request, run), request, run);
  const auto split = choose_split(request, located);
  const auto whole = located.read(split, request.limit);
  if (const auto unsorted = whole ? std::nullopt : data::unsorted_test_folder(located.folder);
      unsorted && split == Split::test)
    refuse(data::how_to_label(*unsorted));
  if (!whole) {
    refuse(located.folder.string(), " has no ", split == Split::test ? "test" : "training",
           " set; give other --data or the other --split");
  }
  if (const auto list = request.options.find("list");
      list != request.options.end() && !list->second.empty() &&
      data::is_of_image_files(located.name) && whole->origins.back() != list->second)
    refuse(list->second, " lists images of the other split");
  return {located, split, whole->first(request.limit.value_or(whole->size()))};
}

void Samples::fit_to(const Subject& model) {
  dataset = dataset.with_channels(model.spec.channels);
  if (!located.source && dataset.classes() != model.spec.classes) {
    refuse(located.folder.string(), " has ", dataset.classes(), " classes, but the model has ",
           model.spec.classes);
  }
  const bool folders = located.source && located.name != "webdataset" && !dataset.file(0).empty();
  const auto order =
      located.options.contains("class_order") ? located.options.at("class_order") : "auto";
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
    doubt(c10::str("the folders are numbered, and are ",
                   as_sorted ? "sorted as text, as torchvision does, so that 10 comes before 2"
                             : "taken as the labels themselves",
                   "; if the model counts otherwise, set data.class_order to \"",
                   as_sorted ? "number" : "text", "\""));
  } else if (folders && as_sorted && order == "auto" &&
             data::order_is_ambiguous(dataset.class_names)) {
    doubt(
        "the folders are numbered, and are sorted as text; if the model counts otherwise, set "
        "data.class_order to \"number\"");
  }
  if (unknown.empty() && !as_sorted) {
    dataset.labels = at::tensor(numbers, at::kLong).index({dataset.labels});
    dataset.class_names = known;
    return;
  }
  if (folders && !model.class_names.empty() && !only_numbers(known)) {
    refuse(located.folder.string(), " has the class '", unknown,
           "', which the model does not know; ", suggest(unknown, known));
  }
  if (!only_numbers(dataset.class_names) && dataset.classes() != model.spec.classes) {
    refuse(located.folder.string(), " has ", dataset.classes(), " classes, but the model has ",
           model.spec.classes,
           folders ? ", and no names to match them by; name each folder by the number of its class "
                     "in the model"
                   : "");
  }
  if (!model.class_names.empty() && !only_numbers(known) && !only_numbers(dataset.class_names))
    check_same_order(dataset.class_names, known, unknown, located.folder);
  if (only_numbers(dataset.class_names) && dataset.classes() <= model.spec.classes)
    dataset.class_names = known;
}

io::OrderedJson Samples::description() const {
  io::OrderedJson about{
      {"path", located.folder.string()},
      {"name", located.name},
      {"split", located.source && !located.source->has_splits(located.folder) ? "whole"
                : split == Split::test                                        ? "test"
                                                                              : "training"},
      {"samples", dataset.size()},
      {"sha256", io::sha256_of([&](const io::PartTaker& take) { dataset.for_all_bytes(take); })}};
  if (!data::is_of_image_files(located.name)) return about;
  // Stored evaluations do not state the other kinds, which their hashes cover.
  if (const auto preprocessing = data::preprocessing_in(located.options);
      preprocessing.follows_pillow())
    about["preprocessing"] = preprocessing.text();
  return about;
}

}  // namespace temper::apps
