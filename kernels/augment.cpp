#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/kernels/augment.h>
#include <temper/kernels/cpu/kernels.h>

#include <ATen/ATen.h>

namespace temper::kernels {

at::Tensor crop_and_flip(const at::Tensor& pixels, const at::Tensor& rows, const CropAndFlip& rule,
                         Stream stream) {
  TORCH_CHECK(pixels.dim() == 4 && pixels.scalar_type() == at::kByte && pixels.is_contiguous());
  if (rule.shift >= std::min(pixels.size(2), pixels.size(3))) {
    refuse("a crop of ", rule.shift, " pixels would shift ", shape_text(pixels.sizes().slice(2)),
           " images out of view; lower data.crop");
  }
  const int64_t count = rows.size(0);
  auto moves = keyed_noise(Distribution::uniform, stream, rows, {count, 3}, at::kDouble);
  moves.narrow(1, 0, 2).mul_(2 * rule.shift + 1).floor_().sub_(rule.shift);
  moves.select(1, 2).mul_(rule.flip ? 2 : 0).floor_();

  auto out = at::empty({count, pixels.size(1), pixels.size(2), pixels.size(3)}, at::kFloat);
  cpu::crop_and_flip(out, pixels, rows.contiguous(), moves.to(at::kLong), rule.reflect);
  return out;
}

}  // namespace temper::kernels
