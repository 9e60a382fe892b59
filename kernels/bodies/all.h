#pragma once

#include <temper/kernels/bodies/apgd.h>
#include <temper/kernels/bodies/augment.h>
#include <temper/kernels/bodies/fab.h>
#include <temper/kernels/bodies/noise.h>
#include <temper/kernels/bodies/pointwise.h>
#include <temper/kernels/bodies/square.h>
#include <temper/kernels/bodies/step.h>

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <variant>

namespace temper::kernels::bodies {

template <class... Stored>
using AnyOfTypes = std::variant<Augment, Step<Stored>..., Noise<Stored>...,
                                Pointwise<Stored, true>..., Pointwise<Stored, false>...,
                                ApgdUpdate<float>, ApgdUpdate<double>, FabUpdate<float>,
                                FabUpdate<double>, SquareProposal<float>, SquareProposal<double>>;

/// A body that is listed here is compiled for every device.
using Any = AnyOfTypes<float, double, c10::Half, c10::BFloat16>;

}  // namespace temper::kernels::bodies
