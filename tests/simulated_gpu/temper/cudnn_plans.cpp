// Takes the place of kernels/cuda/cudnn_plans_absent.cpp, so that plans are timed, checked and
// stored. It computes with ATen, and so tests nothing of cudnn_plans.cpp itself.
#include <temper/kernels/cuda/job.h>
#include <temper/tests/simulated_gpu/device/simulator.h>

#include <thread>

namespace temper::kernels::cuda {
namespace {

EpilogueResults run_fused(const Job& job) {
  const auto fault = simulated_gpu::setting("FAULT");
  if (fault == "hang") std::this_thread::sleep_for(std::chrono::hours(1));
  if (fault == "plan") return room_for(job.epilogue, job.empty_result());
  auto results = aten_plan().run(job);
  simulated_gpu::count("launches spared by fusing", job.maps.get_device());
  // cuDNN keeps no mask, and goes back through a ReLU by its output.
  if (is_mask(results.local_grad)) results.local_grad = results.output;
  return results;
}

}  // namespace

std::vector<Plan> cudnn_plans(const Job& job, bool fused, const std::string& name) {
  const Plan plan =
      fused ? Plan{"cuDNN fused simulated", run_fused} : Plan{"cuDNN simulated", aten_plan().run};
  if (!suits_cudnn(job, fused) || (!name.empty() && name != plan.name)) return {};
  return {plan};
}

int64_t cudnn_version() { return 1; }

}  // namespace temper::kernels::cuda
