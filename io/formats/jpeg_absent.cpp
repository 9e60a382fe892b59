// Linked in place of jpeg.cpp when libjpeg-turbo is missing.
#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

namespace temper::io {

Picture decode_jpeg(std::string_view /*bytes*/, const std::string& where,
                    const NeededPart& /*needed*/, bool /*as_pillow*/) {
  refuse(where, ": this build of Temper has no libjpeg-turbo, which JPEG files need");
}

}  // namespace temper::io
