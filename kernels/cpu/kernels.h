#pragma once

#include <temper/kernels/noise.h>
#include <temper/kernels/step.h>

/// The CPU side of the operations in the folder above, which has checked the arguments and made
/// them contiguous.
namespace temper::kernels::cpu {

void fill_noise(const at::Tensor& out, Distribution distribution, Stream stream,
                const at::Tensor& samples);

void step(const Stepped& out, const at::Tensor& point, const at::Tensor& gradient,
          const at::Tensor& clean, const StepRule& rule);

/// `moves` holds each image's row shift, column shift and flip.
void crop_and_flip(const at::Tensor& out, const at::Tensor& pixels, const at::Tensor& rows,
                   const at::Tensor& moves, bool reflect);

}  // namespace temper::kernels::cpu
