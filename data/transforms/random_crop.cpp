#include <temper/core/error.h>
#include <temper/data/transforms/random_crop.h>
#include <temper/kernels/bodies/noise.h>
#include <temper/kernels/cpu/parallel.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

/// Random crops of images that have been decoded already.
struct CroppedImages final : ImageSet {
  CroppedImages(Dataset whole, const RandomCrop& crop) : whole(std::move(whole)), crop(crop) {}

  at::Tensor labels() const override { return whole.labels; }
  std::vector<std::string> class_names() const override { return whole.class_names; }
  void prefetch(const at::Tensor& indices) const override { whole.images->prefetch(indices); }

  at::Tensor fetch(const at::Tensor& indices) const override {
    const auto images = whole.fetch(indices).cpu();
    const int64_t channels = images.size(1);
    if (channels > io::Picture::kPixelBytes)
      refuse("'data.resized_crop' is for at most 4 channels");
    const auto words =
        at::constant_pad_nd(images.permute({0, 2, 3, 1}), {0, io::Picture::kPixelBytes - channels})
            .contiguous();
    auto crops = at::empty({images.size(0), channels, crop.height, crop.width}, at::kByte);
    const auto samples = indices.accessor<int64_t, 1>();
    const io::Box all{0, 0, images.size(2), images.size(3)};
    kernels::cpu::parallel_for(images.size(0), crops.stride(0), [&](int64_t begin, int64_t end) {
      const io::Picture picture(all);
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(words.const_data_ptr<uint8_t>() + i * words.stride(0),
                    all.height * all.width * io::Picture::kPixelBytes, picture.pixel(0, 0));
        Resampler(random_framing(crop, samples[i], all.height, all.width))
            .write(picture, channels, crops.mutable_data_ptr<uint8_t>() + i * crops.stride(0));
      }
    });
    return crops;
  }

  Dataset whole;
  RandomCrop crop;
};

}  // namespace

Framing random_framing(const RandomCrop& crop, int64_t sample, int64_t height, int64_t width) {
  constexpr double kWidest = 4.0 / 3;
  constexpr int kAttempts = 10;
  const auto framed = [&](const io::Box& box) {
    return Framing{box, crop.height, crop.width, {0, 0, crop.height, crop.width}};
  };
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const kernels::bodies::Draws<double> draws(crop.key, sample, attempt);
    const double area =
        static_cast<double>(height * width) * std::lerp(crop.least_area, 1.0, draws.at[0]);
    const double aspect = std::pow(kWidest, 2 * draws.at[1] - 1);
    const int64_t down = std::llround(std::sqrt(area / aspect));
    const int64_t across = std::llround(std::sqrt(area * aspect));
    if (down < 1 || across < 1 || down > height || across > width) continue;
    return framed({draws.below(2, static_cast<int>(height - down + 1)),
                   draws.below(3, static_cast<int>(width - across + 1)), down, across});
  }
  // The largest box in the middle that has such a shape.
  const int64_t down =
      std::min<int64_t>(height, std::llround(static_cast<double>(width) * kWidest));
  const int64_t across =
      std::min<int64_t>(width, std::llround(static_cast<double>(height) * kWidest));
  return framed({(height - down) / 2, (width - across) / 2, down, across});
}

Dataset randomly_cropped(Dataset dataset, const RandomCrop& crop) {
  dataset.labels = dataset.labels.cpu();
  const auto own = dataset.images->randomly_cropped(crop);
  dataset.images = own ? own : std::make_shared<CroppedImages>(dataset.in_bytes(), crop);
  return dataset;
}

}  // namespace temper::data
