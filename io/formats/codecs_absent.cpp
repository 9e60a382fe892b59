// Linked in place of png.cpp, tiff.cpp and leptonica.cpp when one of their libraries is missing.
#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>
#include <temper/io/formats/image.h>

namespace temper::io {

constexpr auto kNoCodecs =
    "this build of Temper has no codecs; image files need libpng, libtiff and Leptonica";

bool reads_images() { return false; }

at::Tensor decode_other(std::string_view /*bytes*/, const std::string& where) {
  refuse(where, ": ", kNoCodecs);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one edits its bytes
at::Tensor decode_tiff(std::string /*bytes*/, const std::string& where, bool /*kept*/) {
  refuse(where, ": ", kNoCodecs);
}

at::Tensor decode_png(std::string_view /*bytes*/, const std::string& where, bool /*kept*/) {
  refuse(where, ": ", kNoCodecs);
}

std::string encode_png(const at::Tensor& /*pixels*/) { refuse(kNoCodecs); }

}  // namespace temper::io
