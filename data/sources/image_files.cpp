#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/core/text.h>
#include <temper/data/sources/image_files.h>
#include <temper/data/sources/streamed_images.h>

namespace temper::data {
namespace {

/// Grey images among coloured ones get three equal channels.
at::Tensor decoded_now(const EncodedImages& encoded, const Preprocessing& preprocessing) {
  const int64_t count = encoded.names.size();
  at::Tensor pixels;
  std::vector<std::string> dim;
  for (int64_t i = 0; i < count; ++i) {
    bool is_dim = false;
    const auto image = decoded(encoded, i, preprocessing, &is_dim);
    if (is_dim) dim.push_back(encoded.where(i));
    if (pixels.defined())
      check_same_size(encoded, i, image.sizes().slice(1), pixels.sizes().slice(2));
    if (!pixels.defined() || image.size(0) > pixels.size(1)) {
      io::check_fits_in_memory(
          c10::str("a dataset of ", count, " images of ", shape_text(image.sizes())),
          static_cast<double>(count * image.numel()));
      const auto wider = at::empty({count, image.size(0), image.size(1), image.size(2)}, at::kByte);
      pixels = pixels.defined() ? wider.copy_(pixels) : wider;
    }
    pixels[i].copy_(image);
  }
  if (!dim.empty()) {
    add_warning(c10::str(
        dim.size(),
        " images of more than 8 bits use only their low bits, and so are read as nearly black: ",
        some_of(dim, 2), "; scale them to the full range first"));
  }
  return pixels;
}

}  // namespace

std::string EncodedImages::where(int64_t index) const {
  return spans.empty() ? (place / names[index]).string()
                       : c10::str(shards[spans[index][0]].string(), ": ", names[index]);
}

std::string EncodedImages::bytes(int64_t index) const {
  if (spans.empty()) return io::read_file(place / names[index]);
  const auto& [shard, start, size] = spans[index];
  return io::read_part(shards[shard], start, size);
}

void ImageFileOptions::visit(Fields& field) {
  preprocessing.visit(field);
  field("list", list, "a file listing the images to read, or \"robustbench\" for its 5000 images");
  field("stream", stream,
        "decode images on demand; by default if they are preprocessed, or beyond 256 MB");
  field("workers", workers, "threads that decode on demand; by default the compute threads' count")
      .at_least(1)
      .at_most(1024);
}

Dataset open_images(EncodedImages encoded, const ImageFileOptions& options) {
  constexpr int64_t kMostInMemory = int64_t{256} << 20;
  const Preprocessing preprocessing(options.preprocessing);
  const bool streams =
      options.stream
          ? *options.stream
          : preprocessing.follows_pillow() ||
                decoded(encoded, 0, preprocessing).numel() * encoded.names.size() > kMostInMemory;
  if (streams) return Dataset::of(streamed(std::move(encoded), preprocessing, options.workers));
  std::vector<std::string> files(encoded.names.size());
  for (size_t i = 0; i < files.size(); ++i) files[i] = encoded.names[static_cast<int64_t>(i)];
  return {decoded_now(encoded, preprocessing), at::tensor(encoded.labels, at::kLong),
          encoded.class_names, files};
}

}  // namespace temper::data
