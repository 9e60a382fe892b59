// Images and labels in NumPy's or PyTorch's files.
#include <temper/core/notice.h>
#include <temper/data/sources/array_index.h>
#include <temper/data/sources/numbered_classes.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

class Numpy : public Source {
 public:
  struct Options {
    ChannelOrder order = ChannelOrder::automatic;

    void visit(Fields& field) {
      field("order", order, {"auto", "first", "last"},
            "whether the arrays have their channels first or last");
    }
  };

  explicit Numpy(const Options& options) : order_(options.order) {}

  std::optional<io::Path> locate(const io::Path& path) const override {
    return is_directory(path) && !array_files(path).empty() ? std::optional(path) : std::nullopt;
  }

  bool is_whole_dataset(const io::Path& file) const override { return is_array_file(file); }

  std::string layout() const override {
    return "images and labels in .npz, .npy, .pt or .safetensors files";
  }

  bool has_splits(const io::Path& place) const override {
    const ArrayIndex index(place);
    if (index.named_part()) return !index.named_part()->empty();
    return index.has("train") || index.has("test") || index.has("val");
  }

  std::optional<Dataset> read(const io::Path& place, Split split) const override {
    const ArrayIndex index(place);
    const auto& named = index.named_part();
    const char* train = index.has("train") && named != "" ? "train" : "";
    const char* test = index.has("test") && named != "val" ? "test" : "val";
    if (!index.has(split == Split::train ? train : test) &&
        (split == Split::test || index.has(test)))
      return std::nullopt;
    auto dataset = index.dataset(split == Split::train ? train : test, order_, false);

    if (!named) name_what_is_left_out(index, place, split == Split::train ? train : test, dataset);
    for (const char* part : {train, test}) {
      const int64_t classes = index.has(part) ? index.labels(part).max().item<int64_t>() + 1 : 0;
      add_numbered_classes(dataset.class_names, classes);
    }
    return dataset;
  }

  std::optional<Split> split_of(const std::string& file) const override {
    const auto part = part_named_in(file);
    // A file of several arrays may hold any splits, whatever it is called.
    const bool of_one_array =
        lower_case(file).ends_with(".npy") ||
        (!part.empty() && names_images_or_labels(file) && !lower_case(file).ends_with(".npz"));
    if (!of_one_array) return std::nullopt;
    return part == "test" || part == "val" ? Split::test : Split::train;
  }

 private:
  static void name_what_is_left_out(const ArrayIndex& index, const io::Path& place,
                                    const std::string& part, const Dataset& taken) {
    if (!index.skipped().empty()) {
      add_warning(c10::str(
          "reading ", join(taken.origins, " and "), ", and skipping ", index.skipped().size(),
          " whose names say neither images nor labels: ", some_of(index.skipped())));
    }
    if (part == "test" && index.has("val"))
      add_warning(place.string() +
                  " has both test and validation arrays; the test set is the test arrays");
    if (!part.empty() && index.has(""))
      add_warning(place.string() + " also has arrays whose names give no split, which are skipped");
  }

  ChannelOrder order_;
};

const bool kNumpyAdded = sources().add<Numpy>("numpy", "arrays that NumPy or PyTorch saved");

}  // namespace

Dataset open_extra_data(const io::Path& file, const Dataset& like) {
  if (!exists(file)) refuse(file.string(), ": no such file");
  auto extra = ArrayIndex(file).dataset(nullptr, ChannelOrder::automatic, /*mapped=*/true);
  if (extra.image_sizes() != like.image_sizes())
    refuse(file.string(), " holds images of ", shape_text(extra.image_sizes()),
           ", but the training images are ", shape_text(like.image_sizes()));
  if (const auto label = extra.labels.max().item<int64_t>(); label >= like.classes())
    refuse(file.string(), " has the label ", label, ", but the training set has ", like.classes(),
           " classes");
  if (extra.has_floats() && !like.has_floats()) {
    add_warning(file.string() +
                " holds values between the 256 pixel levels, and is rounded to them as the "
                "training images are");
    extra = extra.in_bytes();
  }
  extra.class_names = like.class_names;
  return extra;
}

}  // namespace temper::data
