
#include <temper/data/sources/array_index.h>
#include <temper/io/formats/members.h>
#include <temper/io/formats/npy.h>
#include <temper/io/pytorch/checkpoint.h>

#include <ATen/ATen.h>

#include <regex>

namespace temper::data {
namespace {

const std::string kImageWords = "x|xs|images?|imgs?|data|inputs?";
const std::string kLabelWords = "y|ys|labels?|targets?";
const std::string kPartWords = "train|training|tr|test|testing|te|val|valid|validation";

/// One of `words` stands alone, or runs together with one of `beside`, as in "xtest".
bool has_word(const std::string& name, const std::string& words, const std::string& beside) {
  return std::regex_search(
      lower_case(name.substr(0, 300)),
      std::regex(c10::str("(^|[^a-z])(", beside, ")?(", words, ")(", beside, ")?($|[^a-z])")));
}

std::string ending_of(const io::Path& file) { return lower_case(file.extension().string()); }
bool is_numpy(const io::Path& file) {
  return ending_of(file) == ".npy" || ending_of(file) == ".npz";
}

}  // namespace

std::string part_named_in(const std::string& name) {
  const auto has = [&](const char* words) {
    return has_word(name, words, kImageWords + "|" + kLabelWords);
  };
  if (has("train|training|tr")) return "train";
  if (has("test|testing|te")) return "test";
  return has("val|valid|validation") ? "val" : "";
}

bool names_images_or_labels(const std::string& name) {
  return has_word(name, kImageWords + "|" + kLabelWords, kPartWords);
}

bool is_array_file(const io::Path& file) {
  const auto ending = ending_of(file);
  return (is_numpy(file) || ending == ".pt" || ending == ".pth" || ending == ".safetensors") &&
         !file.filename().string().starts_with('.') && is_regular_file(file);
}

std::vector<io::Path> array_files(const io::Path& folder) {
  std::vector<io::Path> files;
  std::error_code unreadable;
  std::ranges::copy_if(std::filesystem::directory_iterator(folder, unreadable),
                       std::back_inserter(files), is_array_file);
  const bool any_numpy = std::ranges::any_of(files, is_numpy);
  std::erase_if(files, [&](const io::Path& file) {
    return any_numpy ? !is_numpy(file)
                     : !names_images_or_labels(file.stem()) && part_named_in(file.stem()).empty();
  });
  std::ranges::sort(files);
  return files;
}

ArrayIndex::ArrayIndex(io::Path place) : place_(std::move(place)) {
  const auto named = is_directory(place_) ? std::vector<Array>() : arrays_in(place_);
  if (named.size() == 1) {
    add(named.front(), /*is_named=*/true);
    named_part_ = arrays_.front().part;
  }
  if (named.size() > 1) {
    for (const auto& array : named) add(array, false);
    return;
  }
  if (!named_part_ && !is_directory(place_)) return;
  const auto folder = named_part_ ? place_.parent_path() : place_;
  for (const auto& file : array_files(folder.empty() ? "." : folder)) {
    if (named_part_ && equivalent(file, place_)) continue;
    for (const auto& array : arrays_in(file)) add(array, false);
  }
}

std::vector<ArrayIndex::Array> ArrayIndex::arrays_in(const io::Path& file) {
  std::vector<Array> arrays;
  if (ending_of(file) == ".npy") return {{file, ""}};
  if (ending_of(file) == ".npz") {
    io::read_members(file, [&](const std::string& member) {
      arrays.push_back({file, member});
      return false;
    });
    return arrays;
  }
  for (const auto& [name, values] : ending_of(file) == ".safetensors"
                                        ? io::read_safetensors(file).tensors
                                        : io::parse_tensors(io::read_file(file), file))
    arrays.push_back({file, name, values});
  return arrays;
}

void ArrayIndex::add(Array array, bool is_named) {
  const auto name = array.member.empty()     ? array.file.stem().string()
                    : array.values.defined() ? array.member
                                             : io::Path(array.member).stem().string();
  // A pair without names is images and then labels.
  const auto comes = [&](const std::string& place) {
    return has_word(name, "arr_" + place + "$", "") || name == place || name.ends_with("." + place);
  };
  array.is_labels = has_word(name, kLabelWords, kPartWords) || comes("1");
  const bool is_known = array.is_labels || names_images_or_labels(name) || comes("0");
  if (!is_named && (!is_known || has_word(name, "names?", ""))) {
    skipped_.push_back(array.where());
    return;
  }
  array.part = part_named_in(name).empty() ? part_named_in(array.file.stem()) : part_named_in(name);
  const bool displaced = named_part_ == array.part && arrays_.front().is_labels == array.is_labels;
  if (!displaced) arrays_.push_back(std::move(array));
}

bool ArrayIndex::has(const std::string& part) const {
  return std::ranges::any_of(arrays_, [&](const Array& array) { return array.part == part; });
}

at::Tensor ArrayIndex::labels(const char* part) const {
  const Array& array = only(part, true);
  return labels_of(array.read(false), array.where());
}

Dataset ArrayIndex::dataset(const char* part, ChannelOrder order, bool mapped) const {
  const Array& array = only(part, false);
  const auto pixels = pixels_of(array.read(mapped), order, array.where());
  const auto own_labels = labels(part);
  if (pixels.size(0) != own_labels.size(0))
    refuse(array.where(), " has ", pixels.size(0), " images, but there are ", own_labels.size(0),
           " labels");
  Dataset found{mapped ? pixels : pixels.clone(at::MemoryFormat::Contiguous), own_labels};
  found.origins = {array.where(), only(part, true).where()};
  return found;
}

const ArrayIndex::Array& ArrayIndex::only(const char* part, bool is_labels) const {
  std::vector<const Array*> found;
  std::vector<std::string> places;
  for (const Array& array : arrays_) {
    if ((part && array.part != part) || array.is_labels != is_labels) continue;
    found.push_back(&array);
    places.push_back(array.where());
  }
  if (found.empty()) {
    refuse(
        place_.string(), " has no array of ",
        is_labels ? "labels, named like y_train or labels" : "images, named like x_train or images",
        skipped_.empty() ? "" : "; it has " + some_of(skipped_));
  }
  if (found.size() > 1)
    refuse("the ", is_labels ? "labels" : "images", " could be ", join(places, " or "),
           "; keep one, or name its file");
  return *found.front();
}

at::Tensor ArrayIndex::Array::read(bool mapped) const {
  if (values.defined()) {
    if (values.numel() == 0) refuse(where(), " is empty");
    return values;
  }
  const auto bytes =
      member.empty() ? io::map_file(file)
                     : io::read_members(
                           file, [&](const std::string& name) { return name == member; }, mapped)
                           .at(member);
  if (!mapped) io::check_fits_in_memory(where(), 2 * static_cast<double>(bytes.numel()));
  return io::parse_npy(bytes, where());
}

}  // namespace temper::data
