#include <temper/kernels/cuda/job.h>
#include <temper/kernels/exact_floats.h>
#include <temper/kernels/plain/convolution.h>

#include <ATen/ATen.h>

namespace temper::kernels::cuda {
namespace {

template <size_t kCount>
std::string joined(const std::array<int64_t, kCount>& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : "x") + std::to_string(number);
  return text;
}

bool allows_tf32(const Job& job) {
  return job.maps.scalar_type() == at::kFloat && convolutions_allow_tf32();
}

/// cuDNN computes in the layout of the tensors that it is given.
EpilogueResults run_in_layout(const Job& job, at::MemoryFormat layout) {
  if (job.pass == Pass::weight_gradient)
    return {plain::weight_gradient(job.shape, job.maps, job.layer_input)};
  const auto& weight =
      job.weights->in(layout == at::MemoryFormat::ChannelsLast ? Weights::Layout::channels_last
                                                               : Weights::Layout::channels_first);
  const auto maps = job.maps.contiguous(layout);
  const bool forward = job.pass == Pass::forward;
  return apply_epilogue(forward ? plain::convolve(job.shape, maps, weight)
                                : plain::input_gradient(job.shape, maps, weight, layout),
                        job.epilogue, forward);
}

}  // namespace

at::Tensor Job::empty_result() const {
  if (pass == Pass::weight_gradient) return plain::empty_weight(shape, maps.options());
  return plain::empty_maps(maps.size(0), pass == Pass::forward ? shape.output : shape.input,
                           maps.options());
}

std::string Job::kind() const {
  constexpr std::array kPasses{"forward ", "input gradient ", "weight gradient "};
  return c10::str(kPasses.at(static_cast<size_t>(pass)),
                  allows_tf32(*this) ? "TF32" : c10::toString(maps.scalar_type()), ", ",
                  maps.size(0), " of ", joined(shape.input), " to ", joined(shape.output),
                  ", kernel ", joined(shape.kernel), " stride ", joined(shape.stride), " dilation ",
                  joined(shape.dilation), " padding ", joined(shape.pad_before), " ",
                  joined(shape.pad_after), " groups ", shape.groups, epilogue.words(maps));
}

bool suits_cudnn(const Job& job, bool fused) {
  return (allows_tf32(job) || job.maps.element_size() == 2) && is_aligned(job.epilogue, job.maps) &&
         !(fused && (job.epilogue.does_nothing() || is_mask(job.epilogue.local_grad)));
}

Plan aten_plan() {
  return {"ATen",
          [](const Job& job) { return run_in_layout(job, at::MemoryFormat::ChannelsLast); }};
}

std::vector<Plan> channels_first_plans(const Job& job) {
  if (job.maps.element_size() == 2 || job.pass == Pass::weight_gradient) return {};
  return {{"ATen, channels first",
           [](const Job& given) { return run_in_layout(given, at::MemoryFormat::Contiguous); }}};
}

}  // namespace temper::kernels::cuda
