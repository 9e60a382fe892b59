#include <temper/attacks/given_examples.h>
#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/engine/fitting.h>
#include <temper/engine/given_examples.h>
#include <temper/io/digest.h>

#include <ATen/ATen.h>

namespace temper::engine {
namespace {

/// The row of each sample.
at::Tensor rows_for(const at::Tensor& examples, const data::Dataset& dataset) {
  const auto& origin = dataset.provenance;
  if (examples.size(0) == dataset.size()) return examples;
  const auto rows = origin.rows.defined() ? origin.rows : at::arange(dataset.size());
  if (!origin.is_limited || examples.size(0) <= rows.max().item<int64_t>())
    refuse("there are ", examples.size(0), " adversarial examples, but ", dataset.size(),
           " samples");
  return examples.index_select(0, rows);
}

/// An example in the wrong order is about as far from its own image as from another.
void check_order(const at::Tensor& examples, const data::Dataset& dataset) {
  constexpr int64_t kMostCompared = 128;
  const auto rows = at::arange(0, dataset.size(), dataset.size() / kMostCompared + 1);
  const auto clean = data::as_floats(dataset.fetch(rows).cpu()).flatten(1);
  const auto some = examples.index_select(0, rows).flatten(1).to(at::kFloat);
  const auto own = (some - clean).norm(2, {1});
  const auto others = (some - clean.roll(1, 0)).norm(2, {1});
  if (rows.numel() > 1 &&
      2 * (own > 0.9 * others).logical_and(own > 0).sum().item<int64_t>() > rows.numel())
    refuse(
        "most adversarial examples are no nearer to their own image than to another; give "
        "whole images, in the order of the dataset");
}

}  // namespace

attacks::AttackChoice given_examples(const at::Tensor& examples, const data::Dataset& dataset,
                                     const io::OpenedModel& model) {
  if (examples.dim() != 4 || (!examples.is_floating_point() && examples.scalar_type() != at::kByte))
    refuse("the adversarial examples are ", shape_text(examples.sizes()), " of type ",
           examples.scalar_type(), ", but must be N×C×H×W bytes or floats");
  auto images = model.resize ? dataset : preprocessed(dataset, model.preprocessing);
  images = images.with_channels(examples.size(1));
  if (!examples.sizes().slice(1).equals(images.image_sizes()))
    refuse("each adversarial example is ", shape_text(examples.sizes().slice(1)),
           ", but the images are ", shape_text(images.image_sizes()));
  const auto type = examples.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const auto own = data::as_floats(rows_for(examples.detach().cpu(), images), type).contiguous();
  // An attack that does not clip may leave the range by its epsilon, but normalised images go
  // further.
  const auto [least, most] = own.aminmax();
  if (!(least.item<double>() >= -0.5 && most.item<double>() <= 1.5))
    refuse("the adversarial examples range from ", least.item<double>(), " to ",
           most.item<double>(), ", but pixels lie in [0, 1]; normalisation belongs in the model");
  check_order(own, images);
  constexpr size_t kShownDigits = 12;
  const auto digest = io::sha256({{static_cast<const char*>(own.const_data_ptr()), own.nbytes()}});
  return {kGiven, {{"sha256", "#" + digest.substr(0, kShownDigits)}}, [own](const Threat& threat) {
            return std::make_shared<attacks::GivenExamples>(threat, own);
          }};
}

}  // namespace temper::engine
