#include <temper/kernels/augment_math.h>
#include <temper/kernels/cpu/kernels.h>
#include <temper/kernels/cpu/parallel.h>

namespace temper::kernels::cpu {

void crop_and_flip(const at::Tensor& out, const at::Tensor& pixels, const at::Tensor& rows,
                   const at::Tensor& moves, bool reflect) {
  const int64_t channels = pixels.size(1);
  const int64_t height = pixels.size(2);
  const int64_t width = pixels.size(3);
  const auto* row = rows.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < rows.size(0); ++i) TORCH_CHECK(row[i] >= 0 && row[i] < pixels.size(0));

  const auto* source = pixels.const_data_ptr<uint8_t>();
  const auto* move = moves.const_data_ptr<int64_t>();
  auto* target = out.mutable_data_ptr<float>();
  parallel_for(rows.size(0) * channels, height * width, [&](int64_t begin, int64_t end) {
    float* next = target + begin * height * width;
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t image = plane / channels;
      const uint8_t* from = source + (row[image] * channels + plane % channels) * height * width;
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) {
          *next++ = moved_pixel(from, height, width, y, x, move + 3 * image, reflect);
        }
      }
    }
  });
}

}  // namespace temper::kernels::cpu
