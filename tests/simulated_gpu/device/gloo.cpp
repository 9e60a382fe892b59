// Gloo's sum of CUDA tensors lies in libtorch_cuda, so here they go through the host.
#include <ATen/core/Tensor.h>
#include <dlfcn.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#define SIMULATED_GPU_ALLREDUCE \
  "_ZN4c10d16ProcessGroupGloo9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE"

namespace simulated_gpu {

/// Takes the place of `ProcessGroupGloo::allreduce`, whose header needs Gloo's own.
c10::intrusive_ptr<c10d::Work> allreduce(void* group, std::vector<at::Tensor>& tensors,
                                         const void* options) asm(SIMULATED_GPU_ALLREDUCE);

c10::intrusive_ptr<c10d::Work> allreduce(void* group, std::vector<at::Tensor>& tensors,
                                         const void* options) {
  static const auto on_cpu =
      reinterpret_cast<decltype(&allreduce)>(dlsym(RTLD_NEXT, SIMULATED_GPU_ALLREDUCE));
  if (tensors.at(0).is_cpu()) return on_cpu(group, tensors, options);
  std::vector on_host{tensors[0].cpu()};
  on_cpu(group, on_host, options)->wait();
  tensors[0].copy_(on_host[0]);
  const auto done = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  done->markCompleted(c10::IValue(tensors),
                      std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>>());
  return c10d::Work::create_from_future(done);
}

}  // namespace simulated_gpu
