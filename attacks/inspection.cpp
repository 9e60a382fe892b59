#include <temper/attacks/inspection.h>
#include <temper/nn/behaviour.h>

#include <ATen/ATen.h>

namespace temper::attacks {

bool is_randomised(const nn::Classifier& model, const at::Tensor& images) {
  const AttackedModel attacked(model, images, {.fast_path = false});
  const auto first = attacked.plain_logits(images);
  constexpr int kPasses = 8;
  for (int pass = 1; pass < kPasses; ++pass) {
    if (nn::drift(attacked.plain_logits(images), first).gt(1e-4).any().item<bool>()) return true;
  }
  return false;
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
