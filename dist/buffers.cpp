
#include <temper/dist/buffers.h>

#include <ATen/ATen.h>

namespace temper::dist {

void broadcast_together(Group& group, const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> targets;
  std::vector<at::Tensor> bytes;
  for (const auto& tensor : tensors) {
    if (tensor.defined() && tensor.numel() > 0) targets.push_back(tensor.data());
  }
  if (targets.empty()) return;
  // Wide types first, so that each is aligned.
  std::ranges::stable_sort(targets, std::greater(), &at::Tensor::element_size);
  std::vector<int64_t> lengths;
  for (const auto& target : targets) {
    bytes.push_back(target.contiguous().flatten().view(at::kByte).to(targets.front().device()));
    lengths.push_back(bytes.back().numel());
  }
  const auto packed = at::cat(bytes);
  group.broadcast(packed);
  const auto parts = packed.split_with_sizes(lengths);
  for (size_t i = 0; i < targets.size(); ++i) {
    targets[i].copy_(parts[i].view(targets[i].scalar_type()).view(targets[i].sizes()));
  }
}

StatisticsAverage::StatisticsAverage(const torch::nn::Module& model) {
  model.apply([&](const torch::nn::Module& layer) {
    const auto* shared = dynamic_cast<const Synchronisable*>(&layer);
    for (const auto& buffer : layer.named_buffers(/*recurse=*/false)) {
      const bool is_statistic = buffer.key() == "running_mean" || buffer.key() == "running_var";
      if ((is_statistic && shared && shared->synchronised()) ||
          buffer.key() == "num_batches_tracked" || layer.name() == "temper::nn::Normaliser" ||
          !buffer->defined() || !buffer->is_non_overlapping_and_dense())
        continue;
      (buffer->is_floating_point() ? statistics_ : others_).push_back(*buffer);
    }
  });
  if (!statistics_.empty()) agreed_ = current();
}

at::Tensor StatisticsAverage::current() const {
  std::vector<at::Tensor> flat;
  flat.reserve(statistics_.size());
  for (const auto& statistic : statistics_) flat.push_back(statistic.flatten());
  return at::cat(flat).to(at::kDouble);
}

void StatisticsAverage::reconcile(Group& group, double weight) {
  broadcast_together(group, others_);
  if (statistics_.empty()) return;
  const auto now = current();
  // An infinite mask less itself would be NaN.
  const auto sums =
      at::constant_pad_nd((now - agreed_).masked_fill(now == agreed_, 0), {0, 1}, 1) * weight;
  group.sum(sums);
  const auto mean = agreed_ + sums.slice(0, 0, -1) / sums[-1].clamp_min(1e-300);
  int64_t offset = 0;
  for (const auto& statistic : statistics_) {
    statistic.data().copy_(mean.narrow(0, offset, statistic.numel()).view_as(statistic));
    offset += statistic.numel();
  }
  agreed_ = current();
}

}  // namespace temper::dist
