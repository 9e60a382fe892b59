#include <temper/nn/sync_batch_norm.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::nn {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor widened(const at::Tensor& values) {
  return values.element_size() < 4 ? values.to(at::kFloat) : values;
}

std::vector<int64_t> all_but_channels(const at::Tensor& input) {
  std::vector<int64_t> dimensions{0};
  for (int64_t i = 2; i < input.dim(); ++i) dimensions.push_back(i);
  return dimensions;
}

/// Shapes one value for each channel to broadcast over `input`.
at::Tensor by_channel(const at::Tensor& values, const at::Tensor& input) {
  std::vector<int64_t> sizes(input.dim(), 1);
  sizes[1] = input.size(1);
  return values.to(input.scalar_type()).view(sizes);
}

struct Moments {
  at::Tensor count;
  at::Tensor mean;
  at::Tensor variance;
};

Moments moments_over_ranks(const at::Tensor& input, dist::Group& group) {
  auto own = at::zeros({3, input.size(1)}, input.options().dtype(at::kDouble));
  if (input.numel() > 0) {
    const auto [variance, mean] = at::var_mean(input, all_but_channels(input), /*unbiased=*/false);
    own[0].fill_(input.numel() / input.size(1));
    own[1].copy_(mean);
    own[2].copy_(variance);
  }
  const auto all = group.gather(own).unbind(1);
  const auto count = all[0].sum(0);
  const auto share = all[0] / count.clamp_min(1);
  const auto mean = (share * all[1]).sum(0);
  return {count, mean, (share * (all[2] + (all[1] - mean).square())).sum(0)};
}

void track(const SharedStatistics& statistics, const Moments& batch) {
  if (!statistics.running_mean.defined()) return;
  // Fewer than two values say nothing of the variance, and leave the statistics as they are.
  const auto rate = batch.count.gt(1).to(at::kDouble) * statistics.momentum;
  const auto blend = [&](const at::Tensor& running, const at::Tensor& value) {
    running.data().copy_(running.to(at::kDouble).lerp(value, rate));
  };
  blend(statistics.running_mean, batch.mean);
  blend(statistics.running_var, batch.variance * batch.count / (batch.count - 1).clamp_min(1));
}

struct GroupCapsule : torch::CustomClassHolder {
  explicit GroupCapsule(std::shared_ptr<dist::Group> held) : group(std::move(held)) {}
  std::shared_ptr<dist::Group> group;
};

struct SyncBatchNormFunction : torch::autograd::Function<SyncBatchNormFunction> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const at::Tensor& bias,
                            const SharedStatistics& statistics) {
    const auto wide = widened(input);
    const Moments batch = moments_over_ranks(wide, *statistics.group);
    track(statistics, batch);
    const auto inverse_std = (batch.variance + statistics.eps).rsqrt();
    context->save_for_backward({input, weight, batch.mean, inverse_std, batch.count.clamp_min(1)});
    context->saved_data["group"] =
        c10::IValue::make_capsule(c10::make_intrusive<GroupCapsule>(statistics.group));
    return (wide - by_channel(batch.mean, wide))
        .mul_(by_channel(weight * inverse_std, wide))
        .add_(by_channel(bias, wide))
        .to(input.scalar_type());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto saved = context->get_saved_variables();
    const auto input = widened(saved[0]);
    const auto& weight = saved[1];
    const auto& inverse_std = saved[3];
    const auto gradient = widened(gradients[0]);
    const auto normal = (input - by_channel(saved[2], input)).mul_(by_channel(inverse_std, input));

    // The weight's and bias's gradients stay this rank's own, like those of every other layer.
    const auto dimensions = all_but_channels(input);
    const auto to_bias = gradient.sum(dimensions);
    const auto to_weight = (gradient * normal).sum(dimensions);
    auto means = at::stack({to_bias, to_weight}).to(at::kDouble);
    const auto capsule = context->saved_data["group"].toCapsule();
    static_cast<GroupCapsule&>(*capsule).group->sum(means);
    means /= saved[4];

    const auto to_input = (gradient - by_channel(means[0], input))
                              .addcmul_(normal, by_channel(means[1], input), -1)
                              .mul_(by_channel(weight * inverse_std, input));
    return {to_input, to_weight, to_bias, {}};  // autograd casts each to its input's type
  }
};

}  // namespace

at::Tensor sync_batch_norm(const at::Tensor& input, const at::Tensor& weight,
                           const at::Tensor& bias, const SharedStatistics& statistics) {
  const auto or_constant = [&](const at::Tensor& values, int constant) {
    return values.defined() ? values : at::full({input.size(1)}, constant, input.options());
  };
  return SyncBatchNormFunction::apply(input, or_constant(weight, 1), or_constant(bias, 0),
                                      statistics);
}

}  // namespace temper::nn
