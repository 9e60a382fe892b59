#include <temper/core/error.h>
#include <temper/kernels/noise.h>
#include <temper/kernels/plans.h>
#include <temper/kernels/snapshot.h>
#include <temper/kernels/verification.h>
#include <temper/nn/behaviour.h>
#include <temper/nn/fused/check.h>
#include <temper/nn/fused/widening.h>
#include <temper/nn/guard.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>

#include <span>

namespace temper::nn::fused {
namespace {

/// Relative L2 errors that are always allowed. Gradients get more room, because a ReLU whose input
/// is zero within rounding may open on one path only.
struct Floor {
  double logits;
  double gradient;
};

Floor floor_for(at::ScalarType type) {
  if (type == at::kDouble) return {1e-9, 1e-7};
  if (type == at::kFloat) return {1e-4, 2e-2};
  return type == at::kHalf ? Floor{2e-3, 4e-2} : Floor{1e-2, 6e-2};
}

constexpr const char* kLogitsDiffer = "its logits differ from the plain module's";

/// A row for each sample. The gradient is undefined if there is none.
struct Response {
  at::Tensor logits;
  at::Tensor gradient;
};

/// A gradient to the logits in which all entries differ.
at::Tensor mixture_for(const at::Tensor& logits) {
  return at::arange(logits.numel(), logits.options()).cos().view(logits.sizes());
}

/// The response of `forward` to `count` images that repeat `few`.
Response response_of(const Classifier::Forward& forward, const at::Tensor& few, int64_t count) {
  const auto rows = at::arange(count, few.options().dtype(at::kLong)) % few.size(0);
  const auto input = few.index_select(0, rows).requires_grad_();
  const auto logits = forward(input);
  if (!logits.requires_grad()) return {};
  const auto mixture = mixture_for(logits.slice(0, 0, few.size(0)));
  return {logits.detach(),
          torch::autograd::grad({logits}, {input}, {mixture.index_select(0, rows)})[0].flatten(1)};
}

bool is_near(const at::Tensor& values, const at::Tensor& truth, const at::Tensor& narrow,
             double floor) {
  const auto rows = at::arange(values.size(0), values.options().dtype(at::kLong)) % truth.size(0);
  const auto or_typical = [](const at::Tensor& batch) {
    const auto lengths = batch.norm(2, {1});
    return lengths.maximum(lengths.mean());
  };
  const auto allowed = floor * or_typical(truth) + 2 * or_typical(narrow - truth).nan_to_num(0, 0);
  const auto errors = (values - truth.index_select(0, rows)).norm(2, {1});
  return (errors <= allowed.index_select(0, rows)).all().item<bool>();
}

std::string disagreement_on(const Classifier& model, const Classifier::Forward& fast,
                            const at::Tensor& few, int64_t batch,
                            std::optional<at::ScalarType> own_type) {
  const auto type = own_type.value_or(compute_type(few));
  const auto narrow = type == few.scalar_type() ? Response() : response_of(model, few, few.size(0));
  const FullPrecision exact(few.device());
  const auto in_float32 = [&](const at::Tensor& images) {
    std::optional<Widening> widened;
    if (own_type) widened.emplace();
    return model(images);
  };
  const auto truth = response_of(in_float32, few, few.size(0));
  if (!truth.gradient.defined()) return "the model gives no gradient";
  const auto& rounded = narrow.gradient.defined() ? narrow : truth;
  // Whole copies of a few images have their statistics.
  const int64_t spare = BnStateGuard::uses_batch_statistics() ? batch % few.size(0) : 0;
  const auto found = response_of(fast, few, std::max(few.size(0), batch - spare));
  if (!is_near(found.logits, truth.logits, rounded.logits, floor_for(type).logits))
    return kLogitsDiffer;
  if (!is_near(found.gradient, truth.gradient, rounded.gradient, floor_for(type).gradient))
    return "its gradient differs from plain autograd's";
  return {};
}

/// The logits, and the gradients to the images and to the weights that have one.
kernels::TensorVector training_response(const Classifier& model, const at::Tensor& few) {
  kernels::TensorVector leaves{few.detach().clone().requires_grad_()};
  for (const auto& layer : model.network()->submodules()) {
    for (const auto& [name, weight] : layer.parameters) {
      if (weight.requires_grad()) leaves.push_back(weight);
    }
  }
  kernels::Snapshot draws(few.device(), {});
  const BnStateGuard unchanged(model, Statistics::batch);
  const auto logits = model(leaves[0]);
  draws.restore();
  auto response = torch::autograd::grad({logits}, leaves, {mixture_for(logits)}, false, false,
                                        /*allow_unused=*/true);
  std::erase_if(response, [](const at::Tensor& gradient) { return !gradient.defined(); });
  response.insert(response.begin(), logits.detach());
  return response;
}

std::string disagreement_in_training(const Classifier& model, const at::Tensor& few) {
  const auto floor = floor_for(compute_type(few));
  const auto found = training_response(model, few);
  const auto rounded = training_response(model.plain(), few);
  const FullPrecision exact(few.device());
  const auto truth = training_response(model.plain(), few);
  if (found.size() != truth.size()) return "they give gradients to other weights";
  const auto lengths = [&](const kernels::TensorVector& some, double truths) {
    return at::stack(at::_foreach_norm(at::_foreach_sub(some, truth, truths)));
  };
  const auto plain_errors = lengths(rounded, 1);
  const auto room = floor.gradient * lengths(truth, 0) + 2 * plain_errors;
  // A gradient that cancels to nearly nothing is all rounding, so each gets some of the typical
  // room. One that overflows in the plain pass too shows nothing.
  const bool near =
      ((lengths(found, 1) <= room + 0.05 * room.nanmedian()) | ~plain_errors.isfinite())
          .all()
          .item<bool>();
  return near ? "" : "their logits or gradients differ from plain autograd's";
}

/// The disagreement, if there is one with each of several draws of noise: a fault shows with any
/// noise, and an unlucky ReLU does not. Luck changes no logits.
std::string with_any_noise(const at::Tensor& images,
                           const std::function<std::string(const at::Tensor&)>& disagreement_for) {
  const at::AutoGradMode with_grad(true);
  const BackwardOnThisThread with_its_settings;
  const auto few = images.detach();
  constexpr uint64_t kTries = 3;
  std::string disagreement;
  for (uint64_t seed = 0; seed < kTries; ++seed) {
    // Flat regions tie in max pooling, where either path's choice is right; noise breaks the ties.
    const auto noise = kernels::keyed_noise(kernels::Distribution::uniform, kernels::RngKey(seed),
                                            at::arange(few.size(0)), few.sizes(), few.options());
    disagreement = disagreement_for(few.lerp(noise, 0.125));
    if (disagreement.empty() || disagreement == kLogitsDiffer) break;
  }
  return disagreement;
}

}  // namespace

bool mixes_samples(const Classifier::Forward& model, const at::Tensor& images) {
  const auto one = images.detach().narrow(0, 0, 1);
  const auto other = kernels::keyed_noise(kernels::Distribution::uniform, kernels::RngKey(0),
                                          at::arange(1), one.sizes(), one.options());
  // Enough of them that the first two share a block, however the threads share them out.
  const auto rest = at::cat(std::vector(size_t{2} * at::get_num_threads(), one));
  const auto beside = [&](const at::Tensor& second) {
    return model(at::cat({one, second, rest}))[0];
  };
  return !kernels::agrees(beside(other), beside(one), 1e-6);
}

std::string find_disagreement(const Classifier& model, const Classifier::Forward& fast,
                              const at::Tensor& images, int64_t batch,
                              std::optional<at::ScalarType> own_type) {
  return with_any_noise(images, [&](const at::Tensor& few) {
    return disagreement_on(model, fast, few, batch, own_type);
  });
}

std::string find_unsteadiness(const Classifier& model, const at::Tensor& images) {
  const at::NoGradGuard only_values;
  const FullPrecision exact(images.device());
  const auto two = images.slice(0, 0, 2);
  const auto logits = model(two);
  std::vector<at::Tensor> drifts;
  constexpr int kRepeats = 4;
  drifts.reserve(kRepeats + 1);
  for (int i = 0; i < kRepeats; ++i) drifts.push_back(drift(model(two), logits).gt(1e-4).any());
  // Another size rounds otherwise, which a model that quantises may magnify for one image.
  drifts.push_back(
      drift(model(BnStateGuard::uses_batch_statistics() ? two : images).slice(0, 0, 2), logits)
          .gt(2e-2)
          .all());
  const auto found = at::stack(drifts).cpu();
  if (found.slice(0, 0, kRepeats).any().item<bool>()) return "its logits change from pass to pass";
  return found[kRepeats].item<bool>() ? "its logits change with the size of the batch" : "";
}

bool keeps_activations(const Classifier& model, const at::Tensor& images) {
  const at::NoGradGuard saves_nothing;
  // A weak pointer keeps the address from being used again.
  std::map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> from_images;
  const auto for_each_storage = [](std::span<const c10::IValue> values, const auto& visit) {
    for (const auto& value : values) {
      for (const auto& each : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
        if (each.isTensor() && each.toTensor().defined() && each.toTensor().has_storage())
          visit(each.toTensor().storage());
      }
    }
  };
  const auto follow = [&](const c10::Storage& storage) {
    from_images.emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl());
  };
  {
    const auto own = images.clone();
    follow(own.storage());
    const Interceptor watch([&](const c10::OperatorHandle& op, Interceptor::Stack& stack) {
      bool reads = false;
      for_each_storage(std::span(stack).last(op.schema().arguments().size()),
                       [&](const c10::Storage& storage) {
                         reads = reads || from_images.contains(storage.unsafeGetStorageImpl());
                       });
      op.callBoxed(stack);
      if (reads) for_each_storage(std::span(stack).last(op.schema().returns().size()), follow);
    });
    model(own);
  }
  return std::ranges::any_of(from_images, [](const auto& item) { return !item.second.expired(); });
}

std::string find_disagreement_in_training(const Classifier& model, const at::Tensor& images) {
  const c10::InferenceMode differentiable(false);
  const auto rows = at::arange(kernels::kLargestUntimedBatch, images.options().dtype(at::kLong));
  try {
    return with_any_noise(
        images.detach().index_select(0, rows % images.size(0)),
        [&](const at::Tensor& few) { return disagreement_in_training(model, few); });
  } catch (const std::exception& error) {
    kernels::rethrow_if_hopeless(images.device());
    return "they could not be compared: " + first_line_of(error);
  }
}

}  // namespace temper::nn::fused
