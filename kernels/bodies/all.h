#pragma once

#include <temper/kernels/bodies/apgd.h>
#include <temper/kernels/bodies/augment.h>
#include <temper/kernels/bodies/batch_norm.h>
#include <temper/kernels/bodies/descent.h>
#include <temper/kernels/bodies/fab.h>
#include <temper/kernels/bodies/image_layout.h>
#include <temper/kernels/bodies/noise.h>
#include <temper/kernels/bodies/pack_weights.h>
#include <temper/kernels/bodies/pointwise.h>
#include <temper/kernels/bodies/square.h>
#include <temper/kernels/bodies/step.h>
#include <temper/kernels/bodies/threshold.h>

#include <variant>

namespace temper::kernels::bodies {

template <class... Stored>
struct ForTypes {
  template <class... Narrow>
  using AndNarrowOnes =
      std::variant<Augment, Step<Stored>..., Noise<Stored>..., Pointwise<Stored, true, true>...,
                   Pointwise<Stored, true, false>..., Pointwise<Stored, false, true>...,
                   Pointwise<Stored, false, false>..., ApgdUpdate<float>, ApgdUpdate<double>,
                   FabUpdate<float>, FabUpdate<double>, SquareProposal<float>,
                   SquareProposal<double>, TopThreshold<float>, TopThreshold<double>, Shrinkage,
                   ImageLayout<Narrow>..., PackWeights<Narrow>..., SlabSums<Narrow>...,
                   NormalisedGradient<Narrow>..., BatchStatistics, GradientCoefficients,
                   FoldedStatistics, UpdateWeights>;
};

/// A body that is listed here is compiled for every device.
using Any =
    ForTypes<float, double, c10::Half, c10::BFloat16>::AndNarrowOnes<c10::Half, c10::BFloat16>;

}  // namespace temper::kernels::bodies
