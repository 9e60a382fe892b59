#include <temper/attacks/autoattack.h>
#include <temper/attacks/inspection.h>
#include <temper/attacks/missing_gradient.h>
#include <temper/attacks/pgd.h>
#include <temper/core/generators.h>
#include <temper/eval/diagnosis.h>
#include <temper/nn/behaviour.h>
#include <temper/nn/interceptor.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::eval {
namespace {

constexpr int64_t kProbedSamples = 16;

/// The largest relative distance between matching rows.
double drift(const at::Tensor& logits, const at::Tensor& others) {
  return nn::drift(logits, others).max().item<double>();
}

at::Tensor first_logits(const attacks::AttackedModel& attacked, const at::Tensor& images) {
  try {
    return attacked.plain_logits(images);
  } catch (const c10::Error& error) {
    kernels::rethrow_if_hopeless(images.device());
    refuse("the model cannot take images of ", shape_text(images.sizes().slice(1)), ": ",
           message_of(error));
  }
}

nn::Precision own_precision(const attacks::AttackedModel& attacked, const at::Tensor& images) {
  auto found = nn::Precision::fp32;
  const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
    op.callBoxed(stack);
    if (op.schema().returns().empty() || !stack.back().isTensor()) return;
    const auto& result = stack.back().toTensor();
    if (result.defined() && result.scalar_type() == at::kBFloat16) found = nn::Precision::bf16;
    if (result.defined() && result.scalar_type() == at::kHalf) found = nn::Precision::fp16;
  });
  attacked.plain_logits(images);
  return found;
}

/// Shows the same images in other company, and in another batch size and order. A randomised model
/// gets the same draws each time.
bool depends_on_batch(const attacks::AttackedModel& attacked, const at::Tensor& images,
                      bool randomised) {
  const auto seeded = [&](const at::Tensor& batch) {
    seed_generators(0);
    return attacked.plain_logits(batch);
  };
  const auto logits = seeded(images);
  for (int pass = 0; pass < (randomised ? 48 : 1); ++pass) {
    if (drift(seeded(images), logits) > 1e-4) return false;  // it has a generator of its own
  }
  for (const int64_t kept : {int64_t{0}, images.size(0) - 1}) {
    for (const auto& company : {1 - images, images.flip(-1) / 4}) {
      company[kept].copy_(images[kept]);
      if (drift(seeded(company).narrow(0, kept, 1), logits.narrow(0, kept, 1)) > 1e-4) return true;
    }
  }
  if (randomised) return false;
  // Another size or order rounds otherwise, which a model that quantises may magnify for a few.
  const auto mostly_changed = [&](const at::Tensor& others) {
    int64_t changed = 0;
    for (int64_t i = 0; i < others.size(0); ++i)
      changed += drift(others.narrow(0, i, 1), logits.narrow(0, i, 1)) > 1e-2 ? 1 : 0;
    return 2 * changed > others.size(0);
  };
  return mostly_changed(seeded(images.slice(0, 0, (images.size(0) + 1) / 2))) ||
         mostly_changed(seeded(images.flip(0)).flip(0));
}

Diagnosis examine_outputs(const nn::Classifier& model, const at::Tensor& images) {
  const attacks::AttackedModel attacked(model, images, {.fast_path = false});
  const auto logits = first_logits(attacked, images);
  Diagnosis found{logits.size(1)};
  if (found.classes < 2)
    refuse(
        "the model gives one logit, but a classifier needs one for each class; wrap it in a module "
        "that returns torch.cat([0 * logit, logit], 1)");
  found.own_precision = own_precision(attacked, images);
  found.randomised = attacks::is_randomised(model, images);
  if (depends_on_batch(attacked, images, found.randomised)) {
    refuse(
        "the model's output for an image depends on the rest of the batch even in eval mode, so no "
        "figure for it would be repeatable; it may have been traced in train mode, or have "
        "BatchNorm without running statistics");
  }
  if (((logits > -1e-5).all() & ((logits.sum(1) - 1).abs() < 1e-5).all()).item<bool>()) {
    found.warnings.emplace_back(
        "the model returns probabilities, not logits, which weakens the attacks; remove its "
        "softmax");
  }
  if (const auto flat = attacks::flat_operation(model, images); !flat.empty()) {
    found.warnings.push_back(
        c10::str("gradient masking is suspected: the model calls ", flat,
                 ", whose gradient is zero; an export or trace loses a custom backward, "
                 "and run_decompositions() loses detach(), so write a straight-through gradient "
                 "(BPDA) as x + (f(x) - x).detach()"));
  }
  return found;
}

void examine_gradients(const Job& job, const nn::Batch& batch, Diagnosis& found) {
  // The whole range of pixels is within reach, so any sound gradient leads to a wrong class.
  const attacks::Pgd unbounded(Threat::linf(0.999),
                               {.steps = 50,
                                .step_size = 0.05,
                                .stop_at_success = true,
                                .eot = found.randomised ? attacks::kEotPasses : 1});
  try {
    const auto unbroken = (~unbounded.run(job.searched(), batch).success).sum().item<int64_t>();
    if (unbroken == 0 || found.randomised) return;
    found.warnings.push_back(
        c10::str("gradient masking is suspected: PGD without a bound failed on ", unbroken,
                 " of the first ", batch.size(), " samples"));
  } catch (const attacks::NoGradient& error) {
    found.has_gradient = false;
    found.warnings.push_back(
        c10::str("gradient masking is suspected: ", error.what(),
                 "; gradient attacks were left out, so the figure is a weak upper bound"));
  }
}

}  // namespace

Diagnosis diagnose(const Job& job) {
  const auto batch =
      job.batch(at::arange(std::max<int64_t>(2, std::min(kProbedSamples, job.dataset.size()))) %
                job.dataset.size());
  seed_generators(job.settings.seed);
  auto found = examine_outputs(job.model, batch.images);
  if (const auto label = job.dataset.labels.max().item<int64_t>(); label >= found.classes) {
    refuse("the data has the label ", label, ", but the model has ", found.classes, " classes",
           label == found.classes ? "; labels count from 0" : "");
  }
  if (job.surrogate) {
    const auto other = examine_outputs(*job.surrogate, batch.images);
    if (other.classes != found.classes) {
      refuse("the model has ", found.classes, " classes, but the one to transfer from has ",
             other.classes);
    }
    found.randomised = found.randomised || other.randomised;
  }
  if (!job.settings.threats.empty()) examine_gradients(job, batch, found);
  return found;
}

}  // namespace temper::eval
