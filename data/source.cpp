#include <temper/data/source.h>

#include <ATen/ATen.h>

namespace temper::data {

Registry<Source>& sources() {
  static Registry<Source> registry("dataset");
  return registry;
}

std::optional<Dataset> Located::read(Split split) const {
  auto dataset = source->read(folder, split);
  if (!dataset) return dataset;
  const char* which = split == Split::train ? "training" : "test";
  if (dataset->pixels.numel() == 0) refuse(folder.string(), ": the ", which, " set is empty");
  const auto [largest, where] = dataset->labels.max(0);
  if (largest.item<int64_t>() >= dataset->classes()) {
    refuse(folder.string(), ": ", which, " image ", where.item<int64_t>(), " has the label ",
           largest.item<int64_t>(), ", but ", name, " has ", dataset->classes(), " classes");
  }
  return dataset;
}

Located locate(const std::string& name, const io::Path& path) {
  const auto named = name.empty() ? nullptr : sources().find(name).build();
  if (!std::filesystem::exists(path)) refuse(path.string(), ": no such file or folder");
  const io::Path root = std::filesystem::is_directory(path) ? path : absolute(path).parent_path();
  if (named) {
    if (const auto folder = named->locate(root)) return {lower_case(name), named, *folder};
    refuse(path.string(), " holds no ", name, " (", named->layout(),
           "); leave out data.name to let what is there decide");
  }

  std::vector<Located> found;
  std::vector<std::string> found_names;
  std::vector<std::string> layouts;
  for (const auto& candidate : sources().names()) {
    const auto source = sources().find(candidate).build();
    if (std::ranges::count(layouts, source->layout()) == 0) layouts.push_back(source->layout());
    const auto folder = source->locate(root);
    if (!folder) continue;
    // Datasets of one layout cannot be told apart, and the most general name has to do.
    const auto twin = std::ranges::find_if(found, [&](const Located& other) {
      return other.folder == *folder && other.source->layout() == source->layout();
    });
    if (twin == found.end()) {
      found.push_back({candidate, source, *folder});
      found_names.push_back(candidate);
    } else if (candidate == "idx") {
      *twin = {candidate, source, *folder};
    }
  }
  if (found.empty()) refuse(path.string(), " holds no dataset; looked for ", join(layouts, "; "));
  if (found.size() > 1)
    refuse(path.string(), " holds ", join(found_names, " and "), "; choose one with data.name");
  return found.front();
}

}  // namespace temper::data
