// Linked in place of png.cpp, tiff.cpp and leptonica.cpp when one of their libraries is missing.
#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>
#include <temper/io/formats/image.h>

namespace temper::io {

constexpr auto kNoCodecs =
    "this build of Temper has no codecs; image files need libpng, libtiff and Leptonica";

bool reads_images() { return false; }

// NOLINTBEGIN(performance-unnecessary-value-param): the real ones edit their bytes
at::Tensor decode_other(std::string /*bytes*/, const std::string& where) {
  refuse(where, ": ", kNoCodecs);
}

at::Tensor decode_tiff(std::string /*bytes*/, const std::string& where, bool /*kept*/) {
  refuse(where, ": ", kNoCodecs);
}
// NOLINTEND(performance-unnecessary-value-param)

at::Tensor decode_png(std::string_view /*bytes*/, const std::string& where, bool /*kept*/) {
  refuse(where, ": ", kNoCodecs);
}

std::string encode_png(const at::Tensor& /*pixels*/) { refuse(kNoCodecs); }

}  // namespace temper::io
