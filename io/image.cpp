#include <temper/core/error.h>
#include <temper/io/image.h>

#include <ATen/ATen.h>
#include <opencv2/imgcodecs.hpp>

namespace temper::io {

bool reads_images() { return true; }

at::Tensor read_image(const Path& path) {
  std::string bytes = read_file(path);
  cv::Mat image;
  if (!bytes.empty()) {
    // Orientation tags are ignored, as torchvision's loaders ignore them.
    image = cv::imdecode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()),
                         cv::IMREAD_ANYCOLOR | cv::IMREAD_IGNORE_ORIENTATION);
  }
  if (image.empty()) refuse(path.string(), ": not an image that can be read; it may be cut short");
  const auto blue_first =
      at::from_blob(image.data, {image.rows, image.cols, image.channels()}, at::kByte);
  return blue_first.permute({2, 0, 1}).flip(0);
}

std::string encode_png(const at::Tensor& pixels) {
  const auto blue_first = pixels.flip(0).permute({1, 2, 0}).contiguous();
  const auto size = [&](int axis) { return static_cast<int>(pixels.size(axis)); };
  std::vector<uint8_t> file;
  TORCH_CHECK(cv::imencode(
      ".png", cv::Mat(size(1), size(2), CV_8UC(size(0)), blue_first.data_ptr()), file));
  return {file.begin(), file.end()};
}

}  // namespace temper::io
