#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>
#include <opencv2/imgcodecs.hpp>

namespace temper::io {

namespace {

/// libtiff multiplies colours by their alpha, unless the tag ExtraSamples says that they have been.
void keep_colours_under_alpha(std::string& tiff) {
  using namespace std::string_view_literals;
  const bool little_endian = tiff.starts_with("II*");
  if (!little_endian && !tiff.starts_with("MM\0*"sv)) return;
  const auto entry = little_endian ? "\x52\1\3\0\1\0\0\0\2\0"sv : "\1\x52\0\3\0\0\0\1\0\2"sv;
  if (const size_t at = tiff.find(entry); at != std::string::npos)
    tiff[at + (little_endian ? 8 : 9)] = 1;
}

/// Blue comes first.
cv::Mat decoded_by_opencv(std::string& bytes, const std::string& where, int flags) {
  if (bytes.size() > INT_MAX) refuse(where, " is beyond an image's limit of 2 GB");
  keep_colours_under_alpha(bytes);
  cv::Mat image;
  try {
    image = cv::imdecode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()), flags);
  } catch (const cv::Exception& error) {
    refuse(where, ": not an image that can be read: ", error.err);
  }
  if (image.empty()) refuse(where, ": not an image that can be read; it may be cut short");
  return image;
}

// Orientation tags are ignored, as torchvision's loaders ignore them.
constexpr int kAsBytes = cv::IMREAD_ANYCOLOR | cv::IMREAD_IGNORE_ORIENTATION;

/// An image of 16 bits is taken to use the lowest `bits` of them.
cv::Mat in_bytes(std::string& bytes, const std::string& where, int64_t bits) {
  if (bits == 16) return decoded_by_opencv(bytes, where, kAsBytes);
  auto image = decoded_by_opencv(bytes, where, kAsBytes | cv::IMREAD_ANYDEPTH);
  if (image.depth() != CV_16U) return decoded_by_opencv(bytes, where, kAsBytes);
  if (cv::norm(image, cv::NORM_INF) >= std::exp2(bits))
    refuse(where, " has values beyond the ", bits, " bits that data.bits states");
  image.convertTo(image, CV_8U, 255 / (std::exp2(bits) - 1));
  return image;
}

}  // namespace

bool reads_images() { return true; }

at::Tensor image_by_opencv(std::string bytes, const std::string& where, int64_t bits) {
  const auto image = in_bytes(bytes, where, bits);
  const auto blue_first =
      at::from_blob(image.data, {image.rows, image.cols, image.channels()}, at::kByte);
  return blue_first.permute({2, 0, 1}).flip(0);
}

Picture picture_by_opencv(std::string bytes, const std::string& where, const NeededPart& needed,
                          int64_t bits) {
  const auto image = in_bytes(bytes, where, bits);
  Picture picture(needed(image.rows, image.cols));
  picture.is_grey = image.channels() == 1;
  const auto& [top, left, height, width] = picture.box;
  for (int64_t y = top; y < top + height; ++y) {
    for (int64_t x = left; x < left + width; ++x) {
      const uint8_t* from = image.ptr(static_cast<int>(y), static_cast<int>(x));
      for (int channel = 0; channel < 3; ++channel)
        picture.pixel(y, x)[channel] = from[picture.is_grey ? 0 : 2 - channel];
      picture.pixel(y, x)[3] = 0;
    }
  }
  return picture;
}

std::optional<int64_t> brightest_of_16_bits(std::string bytes, const std::string& where) {
  if (bytes.starts_with("\xFF\xD8")) return std::nullopt;
  const auto image = decoded_by_opencv(bytes, where, kAsBytes | cv::IMREAD_ANYDEPTH);
  if (image.depth() != CV_16U) return std::nullopt;
  return std::llround(cv::norm(image, cv::NORM_INF));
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
