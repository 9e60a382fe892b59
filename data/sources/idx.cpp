// The IDX format of MNIST and its relatives, gzipped or not.
#include <temper/data/source.h>
#include <temper/data/sources/numbered_classes.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

at::Tensor read_idx(const io::Path& file, size_t dimensions) {
  const size_t header = 4 + 4 * dimensions;
  std::string bytes = io::read_maybe_gzipped(file, header);
  if (bytes.size() < header ||
      !bytes.starts_with(std::string{0, 0, 8, static_cast<char>(dimensions)})) {
    refuse(file.string(), ": not an IDX file of bytes in ", dimensions, " dimensions");
  }
  std::vector<int64_t> sizes(dimensions);
  for (size_t i = 4; i < header; ++i)
    sizes[i / 4 - 1] = sizes[i / 4 - 1] << 8 | static_cast<uint8_t>(bytes[i]);
  double expected = 1;
  for (const int64_t size : sizes) expected *= static_cast<double>(size);
  if (expected == 0) refuse(file.string(), " is empty: its header says ", shape_text(sizes));
  io::check_fits_in_memory(c10::str(file.string(), ", with ", shape_text(sizes), " values,"),
                           2 * expected);
  bytes = io::read_maybe_gzipped(file, header + static_cast<size_t>(expected) + 1);
  if (expected != static_cast<double>(bytes.size() - header)) {
    refuse(file.string(), ": its header says ", shape_text(sizes),
           ", but another number of bytes follows; it may be cut short");
  }
  return at::from_blob(bytes.data() + header, sizes, at::kByte).clone();
}

/// Takes "train-images-idx3-ubyte", and the "train-images.idx3-ubyte" that some unpackers make.
std::optional<io::Path> find_idx(const io::Path& folder, Split split, bool images) {
  for (const char* joint : {"-", "."}) {
    for (const char* ending : {"", ".gz"}) {
      auto file = folder / c10::str(split == Split::train ? "train" : "t10k",
                                    images ? "-images" : "-labels", joint, images ? "idx3" : "idx1",
                                    "-ubyte", ending);
      if (is_regular_file(file)) return file;
    }
  }
  return std::nullopt;
}

class Idx : public Source {
 public:
  using Options = NoOptions;

  /// Without names, the classes are numbered up to the largest label of either split.
  explicit Idx(Options /*options*/, io::Path subfolder = {}, std::vector<std::string> names = {})
      : subfolder_(std::move(subfolder)), names_(std::move(names)) {}

  std::optional<io::Path> locate(const io::Path& path) const override {
    for (const auto& folder : {path, path / "raw", path / subfolder_ / "raw"}) {
      if (find_idx(folder, Split::train, true) || find_idx(folder, Split::test, true))
        return folder;
    }
    return std::nullopt;
  }

  std::string layout() const override {
    return "train-images-idx3-ubyte or t10k-images-idx3-ubyte, gzipped or not";
  }

  std::optional<Dataset> read(const io::Path& folder, Split split) const override {
    return read_named(folder, split, {});
  }

  std::optional<Dataset> read_named(const io::Path& folder, Split split,
                                    const io::Path& file) const override {
    const bool of_labels = file.filename().string().find("labels") != std::string::npos;
    const auto images = file.empty() || of_labels ? find_idx(folder, split, true) : file;
    const auto labels = of_labels ? file : find_idx(folder, split, false);
    if (!images) return std::nullopt;
    if (!labels) refuse(images->string(), " has no file of labels beside it");
    const auto pixels = read_idx(*images, 3).unsqueeze(1);
    const auto numbers = read_idx(*labels, 1).to(at::kLong);
    if (pixels.size(0) != numbers.size(0))
      refuse(images->string(), " has ", pixels.size(0), " images, but there are ", numbers.size(0),
             " labels");
    Dataset dataset{pixels, numbers, class_names(folder)};
    dataset.origins = {*images, *labels};
    return dataset;
  }

  std::optional<Split> split_of(const std::string& file) const override {
    if (file.find("-ubyte") == std::string::npos) return std::nullopt;
    if (file.starts_with("train-")) return Split::train;
    return file.starts_with("t10k-") ? std::optional(Split::test) : std::nullopt;
  }

  bool mirrors() const override { return false; }

 protected:
  /// `md5s` are those of the training images and labels, and then the test set's.
  std::vector<Download> four_files(const std::vector<std::string>& sites,
                                   const std::array<const char*, 4>& md5s) const {
    std::vector<Download> files;
    for (const char* name : {"train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz",
                             "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"}) {
      files.push_back({sites, subfolder_ / "raw" / name, md5s[files.size()]});
      for (auto& url : files.back().urls) url += name;
    }
    return files;
  }

 private:
  std::vector<std::string> class_names(const io::Path& folder) const {
    if (!names_.empty()) return names_;
    std::vector<std::string> names;
    for (const Split split : {Split::train, Split::test}) {
      const auto file = find_idx(folder, split, false);
      const int64_t classes = file ? read_idx(*file, 1).bincount().size(0) : 0;
      add_numbered_classes(names, classes);
    }
    return names;
  }

  io::Path subfolder_;  // where torchvision puts it
  std::vector<std::string> names_;
};

// The addresses and checksums are those in torchvision.
struct Mnist : Idx {
  explicit Mnist(Options options)
      : Idx(options, "MNIST", {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}) {}

  std::vector<Download> downloads() const override {
    return four_files(
        {"https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"},
        {"f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432",
         "9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"});
  }
};

struct FashionMnist : Idx {
  explicit FashionMnist(Options options)
      : Idx(options, "FashionMNIST",
            {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker",
             "Bag", "Ankle boot"}) {}

  std::vector<Download> downloads() const override {
    return four_files({"http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"},
                      {"8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe",
                       "bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"});
  }
};

const bool kIdxAdded = sources().add<Idx>("idx", "any dataset in MNIST's IDX file format");
const bool kMnistAdded = sources().add<Mnist>("mnist", "MNIST");
const bool kFashionMnistAdded = sources().add<FashionMnist>("fashion-mnist", "Fashion-MNIST");

}  // namespace
}  // namespace temper::data
