#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>
#include <sys/mman.h>
#include <tiffio.h>
#include <unistd.h>

#include <cstdarg>

namespace temper::io {
namespace {

/// libtiff multiplies colours by their alpha, unless the tag ExtraSamples says that they have been.
void keep_colours_under_alpha(std::string& tiff) {
  using namespace std::string_view_literals;
  const bool little_endian = tiff.starts_with("II");
  const auto entry = little_endian ? "\x52\1\3\0\1\0\0\0\2\0"sv : "\1\x52\0\3\0\0\0\1\0\2"sv;
  if (const size_t at = tiff.find(entry); at != std::string::npos)
    tiff[at + (little_endian ? 8 : 9)] = 1;
}

/// It prints nothing, and is null if the file is not a TIFF.
TIFF* open_tiff(std::string_view bytes) {
  const int file = memfd_create("tiff", MFD_CLOEXEC);
  TORCH_CHECK(pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes), "out of memory");
  const TIFFErrorHandlerExtR silent = [](TIFF* /*tiff*/, void* /*own*/, const char* /*part*/,
                                         const char* /*format*/, va_list /*values*/) { return 1; };
  TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options, silent, nullptr);
  TIFFOpenOptionsSetWarningHandlerExtR(options, silent, nullptr);
  TIFF* tiff = TIFFFdOpenExt(file, "", "r", options);
  TIFFOpenOptionsFree(options);
  if (!tiff) close(file);
  return tiff;
}

template <class Number>
int64_t tag(TIFF* tiff, uint32_t name) {
  Number value = 0;
  TIFFGetFieldDefaulted(tiff, name, &value);
  return value;
}

/// All channels as they are stored, in tiles or in strips; undefined if they are damaged.
at::Tensor samples_of_16_bits(TIFF* tiff, int64_t height, int64_t width) {
  const bool tiled = TIFFIsTiled(tiff) != 0;
  const int64_t rows = tiled ? tag<uint32_t>(tiff, TIFFTAG_TILELENGTH)
                             : std::min(height, tag<uint32_t>(tiff, TIFFTAG_ROWSPERSTRIP));
  const int64_t columns = tiled ? tag<uint32_t>(tiff, TIFFTAG_TILEWIDTH) : width;
  const int64_t channels = tag<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL);
  const int64_t planes =
      tag<uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? channels : 1;
  if (channels > 4 || std::max(rows, columns) > std::max<int64_t>({height, width, 4096})) return {};
  const auto blocks = at::empty({planes, (height + rows - 1) / rows,
                                 (width + columns - 1) / columns, rows, columns, channels / planes},
                                at::kUInt16);
  const auto read = tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  for (uint32_t number = 0; const auto& block : blocks.flatten(0, 2).unbind()) {
    if (read(tiff, number++, block.data_ptr(), 2 * block.numel()) < 0) return {};
  }
  return blocks.permute({1, 3, 2, 4, 0, 5})
      .reshape({blocks.size(1) * rows, -1, channels})
      .slice(0, 0, height)
      .slice(1, 0, width);
}

}  // namespace

at::Tensor decode_tiff(std::string bytes, const std::string& where, bool kept) {
  keep_colours_under_alpha(bytes);
  const std::unique_ptr<TIFF, void (*)(TIFF*)> file(open_tiff(bytes), TIFFClose);
  TIFF* tiff = file.get();
  std::array<char, 1024> cause{"it may be cut short"};
  const auto fail = [&] { refuse(where, ": not an image that can be read: ", cause.data()); };
  if (!tiff || TIFFRGBAImageOK(tiff, cause.data()) == 0) fail();
  const int64_t height = tag<uint32_t>(tiff, TIFFTAG_IMAGELENGTH);
  const int64_t width = tag<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  check_pixel_count(height, width, where);

  const auto orientation = static_cast<int>(tag<uint16_t>(tiff, TIFFTAG_ORIENTATION));
  const bool is_grey = tag<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC) <= PHOTOMETRIC_MINISBLACK;
  at::Tensor image;
  if (kept && tag<uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE) == 16) {
    image = samples_of_16_bits(tiff, height, width);
    if (!image.defined()) fail();
    image = image.to(at::kInt);
  } else {
    image = at::empty({height, width, 4}, at::kByte);
    auto* pixels = static_cast<uint32_t*>(image.data_ptr());
    if (TIFFReadRGBAImageOriented(tiff, width, height, pixels, orientation, 1) == 0) fail();
  }
  image = image.slice(2, 0, is_grey ? 1 : 3);

  // Pillow turns a TIFF as its tag says, and no other format.
  if (orientation >= ORIENTATION_LEFTTOP) image = image.transpose(0, 1);
  const int corner = (orientation - 1) % 4;
  if (corner == 1 || corner == 2) image = image.flip(1);
  return corner >= 2 ? image.flip(0) : image;
}

}  // namespace temper::io
