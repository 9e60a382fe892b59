#include <temper/core/notice.h>
#include <temper/data/sources/corruptions.h>
#include <temper/data/sources/folder_layout.h>
#include <temper/data/subset.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/engine/context.h>
#include <temper/engine/open_dataset.h>

namespace temper::engine {
namespace {

using data::Split;

data::Located find_data(const DataRequest& request, Monitor& monitor) {
  const auto& run = request.run;
  const auto& given = request.data;
  if (given.empty() && !run) refuse("--data is missing; only a run folder knows its own data");
  if (given.empty() && run->data.name == kGiven)
    refuse("--data is missing; this run's dataset was given by a program");
  const auto path = io::expand_home(given);
  if (!given.empty() && exists(path)) {
    if (request.options.contains("list") &&
        (data::holds_images(path) || data::holds_images(path / "images")))
      return data::locate("folders", path, request.options);
    const auto located = data::locate("", path);
    // The files alone do not tell Fashion-MNIST from MNIST, but the run does.
    std::error_code gone;
    const bool runs_own = run && equivalent(located.folder, run->data.path, gone);
    return runs_own ? data::locate(run->data.name, path) : located;
  }
  if (run && (given.empty() || given == run->data.name))
    return data::locate(run->data.name, run->data.path, run->source.fields.values());
  if (std::ranges::count(data::sources().names(), lower_case(given)) == 0) {
    refuse("--data ", given, " is neither a file, a folder, nor one of ",
           join(data::sources().names()));
  }
  return data::obtain(given, data::usual_folder(), {}, download_progress(monitor));
}

data::Located with_options(const data::Located& located, const DataRequest& request) {
  const auto& run = request.run;
  auto options = request.options;
  auto usual = run && run->data.name == located.name ? run->source.fields.values() : Options();
  if (data::is_of_image_files(located.name)) {
    for (const auto& [key, value] : request.models_own) usual[key] = value;
    // The keys make one preprocessing, and a run's list is of its own images.
    constexpr auto kKeys = data::PreprocessingOptions::kKeys;
    if (std::ranges::any_of(kKeys, [&](const char* key) { return options.contains(key); })) {
      for (const char* key : kKeys) usual.erase(key);
      const auto own = data::preprocessing_in(request.models_own).text();
      if (!own.empty() && own != data::preprocessing_in(options).text())
        add_warning("the preprocessing is not the model's own, which is: " + own);
    }
    if (!request.data.empty())
      std::erase_if(usual, [](const auto& own) {
        return own.first == "list" || (own.first == "bits" && own.second == 16);
      });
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

data::Dataset read_dataset(const DataRequest& request, Monitor& monitor) {
  if (!request.corruptions.empty()) {
    Fields().assign(request.options, "--corruptions");
    auto folder = io::expand_home(request.corruptions);
    if (!exists(folder) && exists(data::usual_folder() / folder))
      folder = data::usual_folder() / folder;
    if (!is_directory(folder)) refuse("--corruptions ", request.corruptions, ": no such folder");
    return data::open_corruptions(folder, request.limit);
  }
  const auto located = with_options(find_data(request, monitor), request);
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
      list != request.options.end() && !list->second.text().empty() &&
      data::is_of_image_files(located.name) && whole->origins.back() != list->second.text())
    refuse(list->second.text(), " lists images of the other split");
  return data::limited(*whole, request.limit);
}

}  // namespace

data::Dataset open_dataset(const DataRequest& request, Monitor* monitor) {
  const WarningCollector warnings;
  auto dataset = read_dataset(request, monitor_of({.monitor = monitor}));
  dataset.provenance.warnings = warnings.texts;
  return dataset;
}

}  // namespace temper::engine
