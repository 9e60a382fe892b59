#include <temper/data/source.h>
#include <temper/data/sources/folder_layout.h>

#include <ATen/ATen.h>

namespace temper::data {

Registry<Source>& sources() {
  static Registry<Source> registry("dataset");
  return registry;
}

std::optional<Dataset> Located::read(Split split, std::optional<int64_t> limit) const {
  const bool named = !file.empty() && source->split_of(file.filename()) == split;
  auto dataset = named   ? source->read_named(folder, split, file)
                 : limit ? source->read_first(folder, split, *limit)
                         : source->read(folder, split);
  if (!dataset) return dataset;
  if (dataset->origins.empty()) dataset->origins = {folder};
  const std::string which = split == Split::train ? "training" : "test";
  auto& origin = dataset->provenance;
  std::tie(origin.name, origin.options, origin.path, origin.split) =
      std::tuple(name, options, folder, source->has_splits(folder) ? which : "whole");
  return dataset->checked(c10::str(folder.string(), ": the ", which, " set of ", name));
}

bool sort_as_numbers(std::vector<std::string>& class_names) {
  const auto is_number = [](const std::string& name) {
    return !name.empty() && name.size() < 10 &&
           name.find_first_not_of("0123456789") == std::string::npos;
  };
  if (!std::ranges::all_of(class_names, is_number)) return false;
  std::ranges::stable_sort(class_names, {},
                           [](const std::string& name) { return std::stoi(name); });
  return true;
}

bool order_is_ambiguous(std::vector<std::string> class_names) {
  return sort_as_numbers(class_names) && !std::ranges::is_sorted(class_names);
}

Located locate(const std::string& name, const io::Path& path, const Options& options) {
  const bool is_file = exists(path) && !is_directory(path);
  const io::Path root = is_file ? absolute(path).parent_path() : path;
  const auto place_of = [&](const Source& source) {
    return is_file && source.is_whole_dataset(path) ? path : source.locate(root);
  };
  if (!name.empty()) {
    const auto blueprint = sources().find(name, options);
    const auto named = blueprint.build();
    if (const auto folder = place_of(*named))
      return {plain_name(name), named, *folder, blueprint.fields.values(),
              is_file && folder != path ? path : io::Path()};
    if (plain_name(name) == "folders" && holds_images(path)) refuse(how_to_label(path));
    if (exists(path))
      refuse(path.string(), " holds no ", name, " (", named->layout(),
             "); set data.name to \"\" to let what is there decide");
  }
  if (!exists(path)) refuse(path.string(), ": no such file or folder");

  std::vector<Located> found;

  std::vector<std::string> layouts;
  for (const auto& candidate : sources().names()) {
    const auto source = sources().find(candidate).build();
    if (std::ranges::count(layouts, source->layout()) == 0) layouts.push_back(source->layout());
    const auto folder = place_of(*source);
    if (is_file && folder == path) return locate(candidate, path, options);
    if (!folder) continue;
    // Datasets of one layout cannot be told apart, and the most general name has to do.
    const auto twin = std::ranges::find_if(found, [&](const Located& other) {
      return other.folder == *folder && other.source->layout() == source->layout();
    });
    if (twin == found.end()) {
      found.push_back({candidate, source, *folder});

    } else if (candidate == "idx") {
      *twin = {candidate, source, *folder};
    }
  }
  // Arrays often lie beside a dataset, as extra data for one.
  if (found.size() > 1)
    std::erase_if(found, [&](const Located& each) {
      return (each.name == "numpy") != (path.extension() == ".npy");
    });
  if (found.empty() && holds_images(path)) return locate("folders", path, options);
  if (found.empty()) refuse(path.string(), " holds no dataset; looked for ", join(layouts, "; "));
  if (found.size() > 1) {
    std::vector<std::string> names;
    std::ranges::transform(found, std::back_inserter(names), &Located::name);
    refuse(path.string(), " holds ", join(names, " and "), "; choose one with data.name");
  }
  return locate(found.front().name, path, options);
}

}  // namespace temper::data
