// The cropped digits of Street View House Numbers (Netzer et al., 2011).

#include <temper/data/sources/arrays.h>
#include <temper/io/formats/mat.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

class Svhn : public Source {
 public:
  using Options = NoOptions;
  explicit Svhn(Options /*options*/) {}

  std::optional<io::Path> locate(const io::Path& path) const override {
    for (const auto& folder : {path, path / "svhn", path / "SVHN"}) {
      if (exists(folder / file_of(Split::train)) || exists(folder / file_of(Split::test)))
        return folder;
    }
    return std::nullopt;
  }

  std::string layout() const override {
    return "train_32x32.mat or test_32x32.mat, perhaps in svhn/";
  }
  bool mirrors() const override { return false; }

  std::optional<Split> split_of(const std::string& file) const override {
    for (const Split split : {Split::train, Split::test}) {
      if (file == file_of(split)) return split;
    }
    return std::nullopt;
  }

  std::optional<Dataset> read(const io::Path& folder, Split split) const override {
    const auto file = (folder / file_of(split)).string();
    if (!std::filesystem::exists(file)) return std::nullopt;
    auto arrays = io::parse_mat(io::read_file(file), file);
    if (!arrays.contains("X") || !arrays.contains("y") || arrays["X"].dim() != 4 ||
        arrays["X"].size(3) != arrays["y"].numel())
      refuse(file, " must hold X, which is H×W×C×N, and its N labels y");
    const auto labels = labels_of(arrays["y"].flatten(), file);
    Dataset dataset{
        pixels_of(arrays["X"].permute({3, 2, 0, 1}), ChannelOrder::first, file).contiguous(),
        labels.masked_fill(labels == 10, 0),  // the files count from 1 to 10
        {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"}};
    dataset.origins = {file};
    return dataset;
  }

  // The addresses and checksums are those in torchvision.
  std::vector<Download> downloads() const override {
    const auto of = [](Split split, const char* md5) {
      return Download{{"http://ufldl.stanford.edu/housenumbers/" + file_of(split)},
                      "svhn/" + file_of(split),
                      md5};
    };
    return {of(Split::train, "e26dedcc434d2e4c54c9b2d4a06d8373"),
            of(Split::test, "eb5a983be6a315427106f1b164d9cef3")};
  }

 private:
  static std::string file_of(Split split) {
    return split == Split::train ? "train_32x32.mat" : "test_32x32.mat";
  }
};

const bool kSvhnAdded = sources().add<Svhn>("svhn", "Street View House Numbers");

}  // namespace
}  // namespace temper::data
