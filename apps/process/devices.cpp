#include <temper/apps/process/devices.h>
#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/dist/placement.h>
#include <temper/kernels/gpu.h>

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <c10/util/env.h>

#include <filesystem>
#include <set>

namespace temper::apps {

std::vector<std::string> visible_gpus(DeviceChoice choice) {
  if (!kernels::built_with_cuda() || choice == DeviceChoice::cpu || !at::hasCUDA()) return {};
  const auto listed = c10::utils::get_env("CUDA_VISIBLE_DEVICES");
  std::vector<std::string> gpus(at::detail::getCUDAHooks().deviceCount());
  for (size_t i = 0; i < gpus.size(); ++i)
    gpus[i] = listed ? split(*listed).at(i) : std::to_string(i);
  return gpus;
}

at::Device choose_device(DeviceChoice choice) {
  const bool able = kernels::built_with_cuda();
  const auto count = std::ssize(visible_gpus(choice));
  if (count == 0 && choice == DeviceChoice::cuda) {
    refuse("the device is \"cuda\", but ",
           able ? "libtorch finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
                : "this build has no CUDA; build with TEMPER_CUDA=1 ./run",
           ", or choose \"cpu\" or \"auto\"");
  }
  if (count == 0) {
    if (std::filesystem::exists("/dev/nvidiactl")) notice(idle_gpu_notice(choice, able));
    return at::kCPU;
  }
  at::globalContext().setDeterministicCuDNN(true);  // so that resuming is exact
  const auto index =
      static_cast<at::DeviceIndex>(dist::Placement::from_environment().local_rank % count);
  at::accelerator::setDeviceIndex(index);
  return {at::kCUDA, index};
}

std::string idle_gpu_notice(DeviceChoice choice, bool built_with_cuda) {
  const std::string fact = "running on the CPU, although this machine has a GPU: ";
  if (choice == DeviceChoice::cpu) return fact + "the device is set to \"cpu\"";
  return fact + (built_with_cuda
                     ? "libtorch cannot use it; check nvidia-smi and CUDA_VISIBLE_DEVICES"
                     : "this build has no CUDA; build with TEMPER_CUDA=1 ./run");
}

void check_own_cards(const std::vector<std::string>& cards) {
  const std::set different(cards.begin(), cards.end());
  if (different.size() == cards.size()) return;
  refuse(cards.size(), " ranks have only ", different.size(),
         different.size() > 1 ? " GPUs" : " GPU",
         " among them, and NCCL needs one for each; start fewer ranks, or let them share with "
         "distributed.backend = \"gloo\"");
}

}  // namespace temper::apps
