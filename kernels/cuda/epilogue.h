#pragma once

#include <temper/kernels/bodies/epilogue.h>
#include <temper/kernels/launch.h>
#include <temper/kernels/layers.h>

namespace temper::kernels::cuda {

/// The elementwise work after a convolution or its input gradient, as `bodies::Epilogue` defines
/// it. Any tensor may be undefined.
struct Epilogue {
  at::Tensor bias = {};
  at::Tensor scale = {};
  at::Tensor shift = {};
  Activation activation = Activation::none;
  at::Tensor added = {};
  bool added_before = false;
  /// Going forward.
  bool keeps_sum = false;
  bool keeps_local_grad = false;
  /// Going back: what the forward pass kept.
  at::Tensor local_grad = {};

  bool does_nothing() const {
    return !bias.defined() && !scale.defined() && !shift.defined() && !added.defined() &&
           activation == Activation::none;
  }
  /// A word for each step that it takes on these maps, each after a space.
  std::string words(const at::Tensor& maps) const;
};

struct EpilogueResults {
  at::Tensor output;
  at::Tensor sum = {};
  /// Bytes of ReLU's mask, ReLU's output, or SiLU's input.
  at::Tensor local_grad = {};
};

inline bool is_mask(const at::Tensor& local_grad) {
  return local_grad.defined() && local_grad.scalar_type() == at::kByte;
}

/// Uninitialised results beside `output`.
EpilogueResults room_for(const Epilogue& epilogue, const at::Tensor& output);

template <class Stored, bool kForward>
bodies::Epilogue<Stored, kForward> epilogue_body(const Epilogue& epilogue,
                                                 const EpilogueResults& results) {
  using Real = bodies::Wide<Stored>;
  const auto& local_grad = kForward ? results.local_grad : epilogue.local_grad;
  return {.out = elements<Stored>(results.output),
          .sum = elements<Stored>(results.sum),
          .added = elements<Stored>(epilogue.added),
          .added_before = epilogue.added_before,
          .bias = elements<Real>(epilogue.bias),
          .scale = elements<Real>(epilogue.scale),
          .shift = elements<Real>(epilogue.shift),
          .relu = epilogue.activation == Activation::relu,
          .silu = epilogue.activation == Activation::silu,
          .mask = is_mask(local_grad) ? elements<uint8_t>(local_grad) : nullptr,
          .saved = is_mask(local_grad) ? nullptr : elements<Stored>(local_grad)};
}

/// Whether all of them can be read in whole, aligned groups.
bool is_aligned(const Epilogue& epilogue, const at::Tensor& maps);

/// Runs the epilogue as a kernel of its own, on channels-last maps.
EpilogueResults apply_epilogue(const at::Tensor& maps, const Epilogue& epilogue, bool forward);

}  // namespace temper::kernels::cuda
