#include <temper/core/error.h>
#include <temper/io/formats/decoders.h>

#include <ATen/ATen.h>

#include <sstream>

namespace temper::io {

at::Tensor decode_netpbm(std::string bytes, const std::string& where, bool kept) {
  const int64_t channels = bytes[1] == '3' || bytes[1] == '6' ? 3 : 1;
  const bool is_text = bytes[1] < '5';
  const int64_t size = std::ssize(bytes);
  std::istringstream file(std::move(bytes));
  const auto number = [&] {
    for (std::string comment; (file >> std::ws).peek() == '#';) std::getline(file, comment);
    int value = -1;
    file >> value;
    return value;
  };
  file.ignore(2);
  const int64_t width = number();
  const int64_t height = number();
  const int most = number();
  const auto check = [&](bool sound) {
    if (!sound || !file) refuse(where, ": not an image that can be read; it may be cut short");
  };
  check(std::min<int64_t>({width, height, most}) > 0 && width * height < size && most < 1 << 16);

  auto image = at::empty({height, width, channels}, at::kInt);
  if (is_text) {
    std::generate_n(image.mutable_data_ptr<int>(), image.numel(), number);
  } else {
    const auto stored = at::empty({height, width, channels, most > 255 ? 2 : 1}, at::kByte);
    file.ignore().read(static_cast<char*>(stored.data_ptr()), stored.numel());
    image.copy_(stored.select(3, 0));
    if (most > 255) image = 256 * image + stored.select(3, 1);
  }
  check(true);
  // The full range is also what writers state that do not know how many bits are in use.
  if (most == UINT16_MAX) return kept ? image : image.div(256, "floor").to(at::kByte);
  return (image * (255.0 / most)).round_().clamp_(0, 255).to(at::kByte);
}

}  // namespace temper::io
