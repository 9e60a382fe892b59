#include <temper/attacks/inspection.h>
#include <temper/nn/behaviour.h>

#include <ATen/ATen.h>

namespace temper::attacks {

bool is_randomised(const nn::Classifier& model, const at::Tensor& images) {
  const AttackedModel attacked(model, images, {.fast_path = false});
  const auto differs_within = [&](const at::Tensor& some, int passes) {
    const auto first = attacked.plain_logits(some);
    auto any = at::zeros({}, some.options().dtype(at::kBool));
    for (int pass = 1; pass < passes; ++pass)
      any |= nn::drift(attacked.plain_logits(some), first).gt(1e-4).any();
    return any.item<bool>();
  };
  // Many passes over few images find a model that draws only now and then.
  return differs_within(images, 3) || differs_within(images.slice(0, 0, 2), 48);
}

Inspection inspect(const nn::Classifier& model, const at::Tensor& images) {
  const c10::InferenceMode differentiable(false);
  if (images.dim() < 2 || images.size(0) == 0)
    refuse("inspect needs a batch of at least one image");
  const auto few = images.slice(0, 0, 4).detach().clone();
  const nn::Batch batch{few, at::zeros({few.size(0)}, few.options().dtype(at::kLong))};
  batch.check();
  const AttackedModel attacked(model, few, {});
  Inspection found{attacked.fast_path()->obstacle(),
                   attacked.fast_path()->backend_name(),
                   {},
                   attacked.fast_path()->unfused()};
  try {
    attacked.loss_and_grad(few, CrossEntropy{}, batch, {});
  } catch (const NoGradient& error) {
    found.no_gradient = error.what();
  }
  return found;
}

}  // namespace temper::attacks
