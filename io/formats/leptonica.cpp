#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>
#include <leptonica/allheaders.h>

namespace temper::io {
namespace {

using Bitmap = std::unique_ptr<PIX, decltype([](PIX* bitmap) { pixDestroy(&bitmap); })>;

}  // namespace

at::Tensor decode_other(std::string_view bytes, const std::string& where) {
  [[maybe_unused]] static const int talkative = setMsgSeverity(L_SEVERITY_NONE);
  Bitmap bitmap(pixReadMem(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  if (!bitmap)
    refuse(where,
           ": not an image that can be read; it may be cut short, or of a kind that has to be "
           "saved as PNG");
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
