#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/kernels/augment.h>
#include <temper/kernels/launch.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>

namespace temper::kernels {

namespace {

/// What the body does, line by line. It is soon done on one thread, and libtorch's others would
/// then spin on the cores that decode the next batch.
template <class Pixel>
void augment_on_cpu(const bodies::Augment& body, const Pixel* pixels, int64_t rows) {
  const int width = body.width;
  std::array<float, 256> shares{};
  for (size_t level = 0; level < shares.size(); ++level)
    shares[level] = static_cast<float>(level) / 255.0F;
  const auto share_of = [&](Pixel pixel) {
    if constexpr (std::integral<Pixel>)
      return shares[pixel];
    else
      return pixel;
  };
  std::vector<int> columns(width);
  float* to = body.images;
  for (int64_t row = 0; row < rows; ++row) {
    const auto move = body.move_of(row);
    for (int x = 0; x < width; ++x) columns[x] = body.source_column(move, x);
    for (int line = 0; line < body.channels * body.height; ++line, to += width) {
      const int y = body.source(line % body.height + move.down, body.height);
      if (y < 0) {
        std::fill_n(to, width, 0);
        continue;
      }
      const Pixel* from =
          pixels + ((row * body.channels + line / body.height) * body.height + y) * width;
      for (int x = 0; x < width; ++x) to[x] = columns[x] < 0 ? 0 : share_of(from[columns[x]]);
    }
  }
}

}  // namespace

at::Tensor crop_and_flip(const at::Tensor& pixels, const at::Tensor& samples,
                         const CropAndFlip& rule, RngKey rng) {
  const bool has_floats = pixels.scalar_type() == at::kFloat && pixels.is_cpu();
  TORCH_CHECK(pixels.dim() == 4 && (has_floats || pixels.scalar_type() == at::kByte) &&
              pixels.is_contiguous());
  if (rule.shift >= std::min(pixels.size(2), pixels.size(3))) {
    refuse("a crop of ", rule.shift, " pixels would shift ", shape_text(pixels.sizes().slice(2)),
           " images out of view; lower data.crop");
  }
  TORCH_CHECK(samples.numel() == pixels.size(0));
  const auto size = [&](int axis) { return c10::checked_convert<int>(pixels.size(axis), "int"); };
  const auto augment = [&](const TensorVector& given) {
    const auto images = at::empty_like(given[0], at::kFloat);
    const bodies::Augment body{elements<float>(images),
                               has_floats ? nullptr : elements<uint8_t>(given[0]),
                               elements<int64_t>(given[1]),
                               size(1),
                               size(2),
                               size(3),
                               rng.key_on(images.device()),
                               static_cast<int>(rule.shift),
                               rule.reflect,
                               rule.flip};
    if (has_floats) {
      augment_on_cpu(body, elements<float>(given[0]), size(0));
    } else {
      images.is_cpu() ? augment_on_cpu(body, body.pixels, size(0))
                      : launch(body, images.device(), size(0), row_width(images));
    }
    return TensorVector{images};
  };
  return run_verified("augmentation", {pixels, samples.to(pixels.device()).contiguous()},
                      augment)[0];
}

}  // namespace temper::kernels
