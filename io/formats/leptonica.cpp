#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>
#include <leptonica/allheaders.h>

namespace temper::io {
namespace {

using Bitmap = std::unique_ptr<PIX, decltype([](PIX* bitmap) { pixDestroy(&bitmap); })>;

/// Leptonica refuses a BMP with bit masks, even those that say what is usual for 32 bits.
void drop_usual_masks(std::string& bmp) {
  using namespace std::string_view_literals;
  constexpr auto kMasks = "\0\0\xFF\0\0\xFF\0\0\xFF\0\0\0"sv;
  if (bmp.starts_with("BM") && bmp.size() > 66 && bmp.substr(28, 3) == "\x20\0\3"sv &&
      bmp.substr(54, 12) == kMasks)
    bmp[30] = 0;
}

}  // namespace

at::Tensor decode_other(std::string bytes, const std::string& where) {
  drop_usual_masks(bytes);
  [[maybe_unused]] static const int talkative = setMsgSeverity(L_SEVERITY_NONE);
  Bitmap bitmap(pixReadMem(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  if (!bitmap) refuse(where, ": not an image that can be read; it may be cut short");
  if (pixGetColormap(bitmap.get()))
    bitmap.reset(pixRemoveColormap(bitmap.get(), REMOVE_CMAP_BASED_ON_SRC));
  const bool is_grey = pixGetDepth(bitmap.get()) < 32;
  if (is_grey) bitmap.reset(pixConvertTo8(bitmap.get(), 0));

  // Bytes are packed into words of 32 bits, from the top.
  const int64_t height = pixGetHeight(bitmap.get());
  return at::from_blob(pixGetData(bitmap.get()), {height, pixGetWpl(bitmap.get()), 4}, at::kByte)
      .flip(2)
      .view({height, -1, is_grey ? 1 : 4})
      .slice(1, 0, pixGetWidth(bitmap.get()))
      .slice(2, 0, 3);
}

}  // namespace temper::io
