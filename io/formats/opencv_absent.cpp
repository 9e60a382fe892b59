// Linked in place of opencv.cpp when OpenCV is missing.
#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

namespace temper::io {

bool reads_images() { return false; }

at::Tensor image_by_opencv(std::string /*bytes*/, const std::string& where, int64_t /*bits*/) {
  refuse(where, ": this build of Temper has no OpenCV, which image files need");
}

Picture picture_by_opencv(std::string /*bytes*/, const std::string& where,
                          const NeededPart& /*needed*/, int64_t /*bits*/) {
  refuse(where, ": this build of Temper has no OpenCV, which image files need");
}

std::optional<int64_t> brightest_of_16_bits(std::string /*bytes*/, const std::string& /*where*/) {
  return std::nullopt;
}

std::string encode_png(const at::Tensor& /*pixels*/) {
  refuse("this build of Temper has no OpenCV, which image files need");
}

}  // namespace temper::io
