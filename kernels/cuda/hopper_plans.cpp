#include <temper/kernels/cuda/job.h>
#include <temper/kernels/cuda/runtime.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/hopper/implicit_gemm.h>

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

namespace temper::kernels::cuda {
namespace {

bool suits_hopper(const Job& job) {
  const auto& shape = job.shape;
  const int64_t widest =
      std::max(c10::multiply_integers(shape.input), c10::multiply_integers(shape.output));
  return job.pass != Pass::weight_gradient && job.maps.element_size() == 2 && shape.groups == 1 &&
         std::ranges::max(shape.kernel) <= 3 && shape.dilation == Pair{1, 1} &&
         (shape.stride == Pair{1, 1} || shape.stride == Pair{2, 2}) &&
         shape.input[0] % bodies::kGroup == 0 && shape.output[0] % bodies::kGroup == 0 &&
         is_aligned(job.epilogue, job.maps) && job.maps.size(0) > 0 &&
         job.maps.size(0) * widest <= std::numeric_limits<int>::max();
}

hopper::Problem problem_of(const Job& job) {
  const auto narrow = []<size_t kCount>(const std::array<int64_t, kCount>& wide) {
    std::array<int, kCount> numbers{};
    std::ranges::copy(wide, numbers.begin());
    return numbers;
  };
  const auto& shape = job.shape;
  const bool transposed = job.pass == Pass::input_gradient;
  return {static_cast<int>(job.maps.size(0)),
          narrow(transposed ? shape.output : shape.input),
          narrow(transposed ? shape.input : shape.output),
          narrow(shape.kernel),
          narrow(shape.pad_before),
          static_cast<int>(shape.stride[0]),
          transposed};
}

template <class Stored, bool kForward>
EpilogueResults multiply(const Job& job, const hopper::Tiling& tiling, int multiprocessors) {
  const auto problem = problem_of(job);
  const auto results = room_for(job.epilogue, job.empty_result());
  const auto epilogue = epilogue_body<Stored, kForward>(job.epilogue, results);
  const auto& weights =
      job.weights->in(kForward ? Weights::Layout::packed : Weights::Layout::packed_transposed);
  const hopper::Operands operands{job.maps.const_data_ptr(), weights.const_data_ptr(), epilogue};
  const c10::DeviceGuard on_device(job.maps.device());
  hopper::enqueue(problem, tiling, operands, multiprocessors, current_stream(job.maps.device()));
  return results;
}

}  // namespace

std::vector<Plan> hopper_plans(const Job& job) {
  const auto card = gpu_model(job.maps.device());
  if (card.capability != 90 || !hopper::is_built() || !suits_hopper(job)) return {};
  std::vector<hopper::Tiling> tilings;
  tilings.reserve(hopper::kTileSizes.size());
  for (const auto size : hopper::kTileSizes) tilings.emplace_back(problem_of(job), size);
  std::ranges::stable_sort(tilings, {}, [&](const hopper::Tiling& tiling) {
    return tiling.estimated_cost(card.multiprocessors);
  });
  std::vector<Plan> plans;
  plans.reserve(tilings.size());
  for (const auto& tiling : tilings) {
    const auto run_tiles = [tiling, count = card.multiprocessors](const Job& given) {
      return AT_DISPATCH_REDUCED_FLOATING_TYPES(given.maps.scalar_type(), "implicit GEMM", [&] {
        return given.pass == Pass::forward ? multiply<scalar_t, true>(given, tiling, count)
                                           : multiply<scalar_t, false>(given, tiling, count);
      });
    };
    plans.push_back(
        {c10::str("Temper ", tiling.size.pixels, "x", tiling.size.channels), run_tiles});
  }
  return plans;
}

}  // namespace temper::kernels::cuda
