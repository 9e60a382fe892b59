#include <temper/kernels/cpu/kernels.h>
#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/noise_math.h>

#include <ATen/Dispatch.h>

namespace temper::kernels::cpu {

void fill_noise(const at::Tensor& out, Distribution distribution, Stream stream,
                const at::Tensor& samples) {
  const int64_t width = out.numel() / out.size(0);
  const auto* sample = samples.const_data_ptr<int64_t>();
  AT_DISPATCH_FLOATING_TYPES(out.scalar_type(), "keyed_noise", [&] {
    auto* values = out.mutable_data_ptr<scalar_t>();
    parallel_for(out.size(0), width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t i = 0; i < width; i += 4) {
          draw_block(distribution == Distribution::normal, stream.key(), sample[row], i / 4,
                     values + row * width + i, std::min<int64_t>(4, width - i));
        }
      }
    });
  });
}

}  // namespace temper::kernels::cpu
