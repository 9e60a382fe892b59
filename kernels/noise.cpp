#include <temper/kernels/cpu/kernels.h>
#include <temper/kernels/noise.h>

#include <ATen/ATen.h>

namespace temper::kernels {

at::Tensor keyed_noise(Distribution distribution, Stream stream, const at::Tensor& samples,
                       at::IntArrayRef sizes, const at::TensorOptions& options) {
  TORCH_CHECK(samples.dim() == 1 && !sizes.empty() && sizes[0] == samples.size(0),
              "keyed noise needs one sample index for each row");
  const auto noise = at::empty(sizes, options.device(at::kCPU));
  if (noise.numel() > 0) {
    cpu::fill_noise(noise, distribution, stream, samples.to(at::kCPU, at::kLong).contiguous());
  }
  return noise.to(options.device());
}

at::Tensor keyed_permutation(Stream stream, int64_t count) {
  // 24 bits alone would tie in a large dataset, and ties keep the files' order.
  const auto draws =
      keyed_noise(Distribution::uniform, stream, at::arange(count), {count, 2}, at::kDouble);
  return (draws.select(1, 0) + draws.select(1, 1) * 0x1p-24).argsort(/*stable=*/true, 0);
}

}  // namespace temper::kernels
