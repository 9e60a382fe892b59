#include <temper/data/sources/arrays.h>
#include <temper/data/sources/corruptions.h>
#include <temper/data/sources/numbered_classes.h>
#include <temper/io/formats/members.h>
#include <temper/io/formats/npy.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

class CorruptedImages final : public ImageSet {
 public:
  CorruptedImages(const io::Path& folder, std::optional<int64_t> limit) {
    const auto file = [&](const std::string& name) { return (folder / (name + ".npy")).string(); };
    const auto array = [&](const std::string& name) {
      return io::parse_npy(io::map_file(file(name)), file(name));
    };
    labels_ = labels_of(array("labels"), file("labels"));
    if (labels_.numel() % kSeverities != 0)
      refuse(file("labels"), " has ", labels_.numel(), " labels, which is not five severities");
    in_severity_ = labels_.numel() / kSeverities;
    in_cell_ = std::min(in_severity_, limit.value_or(in_severity_));
    for (const char* name : kCorruptions) {
      const auto& images = arrays_.emplace_back(array(name));
      if (images.dim() != 4 || images.scalar_type() != at::kByte || images.size(3) > 4)
        refuse(file(name), " is ", shape_text(images.sizes()), " of type ", images.scalar_type(),
               ", but must be N×H×W×C bytes");
      if (images.size(0) != labels_.numel())
        refuse(file(name), " has ", images.size(0), " images, but there are ", labels_.numel(),
               " labels");
      if (images.sizes() != arrays_.front().sizes())
        refuse(file(name), " is ", shape_text(images.sizes()), ", but ", file(kCorruptions.front()),
               " is ", shape_text(arrays_.front().sizes()));
    }
  }

  at::Tensor labels() const override {
    return labels_.view({kSeverities, -1})
        .slice(1, 0, in_cell_)
        .flatten()
        .repeat({kCorruptions.size()});
  }

  std::vector<std::string> class_names() const override {
    std::vector<std::string> names;
    add_numbered_classes(names, labels_.max().item<int64_t>() + 1);
    return names;
  }

  at::Tensor fetch(const at::Tensor& indices) const override {
    std::vector<at::Tensor> images(indices.numel());
    const auto each = indices.accessor<int64_t, 1>();
    for (int64_t i = 0; i < each.size(0); ++i) {
      const int64_t cell = each[i] / in_cell_;
      images[i] =
          arrays_[cell / kSeverities][cell % kSeverities * in_severity_ + each[i] % in_cell_];
    }
    return at::stack(images).permute({0, 3, 1, 2});
  }

  std::string file(int64_t index) const override {
    const int64_t cell = index / in_cell_;
    return c10::str(kCorruptions.at(cell / kSeverities), "/", cell % kSeverities + 1, "/",
                    index % in_cell_);
  }

 private:
  at::Tensor labels_;
  std::vector<at::Tensor> arrays_;
  int64_t in_severity_;
  int64_t in_cell_;
};

}  // namespace

Dataset open_corruptions(const io::Path& folder, std::optional<int64_t> limit) {
  auto dataset = Dataset::of(std::make_shared<CorruptedImages>(folder, limit));
  dataset.origins = {folder};
  dataset.provenance = {.name = kCorruptionsName, .path = folder, .split = "test"};
  return dataset;
}

}  // namespace temper::data
