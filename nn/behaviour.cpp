#include <temper/nn/behaviour.h>
#include <temper/nn/guard.h>

#include <ATen/ATen.h>

namespace temper::nn {

at::Tensor drift(const at::Tensor& logits, const at::Tensor& others) {
  // A class that is masked with infinity would hide all the others.
  const auto finite = [](const at::Tensor& values) { return values.nan_to_num(0, 0, 0); };
  return finite(logits - others).norm(2, {1}) / (finite(others).norm(2, {1}) + 1e-10);
}

Behaviour behaviour_of(const Classifier& model, const at::Tensor& images, bool training) {
  const at::NoGradGuard only_values;
  const BnStateGuard restores(model);
  std::vector<std::pair<at::Tensor, at::Tensor>> means;
  for (const auto& layer : model.network()->submodules()) {
    layer.set_training(training);
    if (const auto mean = layer.buffers.find("running_mean"); mean != layer.buffers.end())
      means.emplace_back(mean->second, mean->second.clone());
  }
  return {
      !model(images).allclose(model(images), 1e-5, 0, /*equal_nan=*/true),
      std::ranges::any_of(means, [](const auto& both) { return !both.first.equal(both.second); })};
}

}  // namespace temper::nn
