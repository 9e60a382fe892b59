#include <temper/data/transforms/mixing.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

/// Four uniform numbers for each sample, each N×1.
std::vector<at::Tensor> draws_for(const nn::Batch& batch, kernels::Purpose purpose) {
  const auto& key = batch.key.value();
  return keyed_noise(kernels::Distribution::uniform, key.rng_key(purpose), key.samples,
                     {batch.size(), 4}, batch.images.options())
      .split(1, 1);
}

/// N×1×H×W. The first two draws place its centre, and it may reach beyond the image.
at::Tensor box(const at::Tensor& images, const std::vector<at::Tensor>& draws,
               const at::Tensor& height, const at::Tensor& width) {
  const auto inside = [&](int axis, const at::Tensor& length) {
    const int64_t size = images.size(2 + axis);
    const auto offset =
        at::arange(size, images.options()) - (draws[axis] * size).floor() + (length / 2).floor();
    return (offset >= 0) & (offset < length);
  };
  return (inside(0, height).unsqueeze(2) & inside(1, width).unsqueeze(1)).unsqueeze(1);
}

/// N×1, by Jöhnk's method: the first pair of uniform numbers whose powers sum to at most 1.
at::Tensor beta_draws(const nn::Batch& batch, double alpha) {
  constexpr int64_t kPairs = 128;  // at α = 2, all of them fail once in 10¹⁰
  const auto& key = batch.key.value();
  const auto uniform =
      keyed_noise(kernels::Distribution::uniform, key.rng_key(kernels::Purpose::mixup), key.samples,
                  {batch.size(), 2, kPairs}, batch.images.options());
  const auto logs = ((1 - uniform).log() / alpha).unbind(1);
  const auto first = (at::logaddexp(logs[0], logs[1]) <= 0).to(at::kByte).argmax(1, true);
  return (logs[0] - logs[1]).gather(1, first).sigmoid();
}

}  // namespace

nn::Batch cut_out(nn::Batch batch, int64_t side) {
  const auto draws = draws_for(batch, kernels::Purpose::cutout);
  const auto length = at::full_like(draws[0], side);
  batch.images = batch.images.masked_fill(box(batch.images, draws, length, length), 0);
  return batch;
}

nn::Batch mix(nn::Batch batch, const nn::Batch& partners, double probability, double alpha,
              int64_t classes) {
  const auto draws = draws_for(batch, kernels::Purpose::cutmix);
  const auto side = draws[2].sqrt() * (draws[3] < probability);
  const auto taken = box(batch.images, draws, (side * batch.images.size(2)).floor(),
                         (side * batch.images.size(3)).floor());
  auto share = taken.flatten(1).to(batch.images.dtype()).mean(1, /*keepdim=*/true);
  const auto each_class = at::arange(classes, batch.labels.options());
  batch.images = at::where(taken, partners.images, batch.images);
  if (alpha > 0) {
    const auto blended = beta_draws(batch, alpha) * (draws[3] >= probability);
    batch.images = batch.images.lerp(partners.images, blended.view({-1, 1, 1, 1}));
    share += blended;
  }
  batch.mixture = (1 - share) * (each_class == batch.labels.unsqueeze(1)) +
                  share * (each_class == partners.labels.unsqueeze(1));
  batch.labels = at::where(share.squeeze(1) > 0.5, partners.labels, batch.labels);
  return batch;
}

}  // namespace temper::data
