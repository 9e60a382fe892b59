#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/core/text.h>
#include <temper/dist/placement.h>
#include <temper/engine/devices.h>
#include <temper/kernels/gpu_level.h>

#include <ATen/Context.h>
#include <c10/util/env.h>

#include <filesystem>
#include <regex>
#include <set>

namespace temper::engine {
namespace {

const char* why_no_gpu() {
  return at::detail::getCUDAHooks().isBuilt()
             ? "libtorch finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
             : "this build has no CUDA; build with TEMPER_CUDA=1 ./run";
}

}  // namespace

int64_t count_gpus() { return at::hasCUDA() ? at::detail::getCUDAHooks().deviceCount() : 0; }

DeviceChoice DeviceChoice::parse(const std::string& text) {
  const auto name = plain_name(text);
  if (!std::regex_match(name.substr(0, 9), std::regex("auto|cpu|cuda(:[1-9]?[0-9])?")))
    refuse("the device is '", text, "', but must be auto, cpu, cuda, or one GPU as in cuda:1");
  return {name == "auto" ? std::nullopt : std::optional(at::Device(name))};
}

std::vector<std::string> visible_gpus(DeviceChoice choice) {
  if (choice.is_cpu() || choice.names_one_gpu()) return {};
  const auto listed = c10::utils::get_env("CUDA_VISIBLE_DEVICES");
  std::vector<std::string> gpus(count_gpus());
  for (size_t i = 0; i < gpus.size(); ++i)
    gpus[i] = listed ? split(*listed).at(i) : std::to_string(i);
  return gpus;
}

at::Device choose_device(DeviceChoice choice, std::optional<at::Device> preferred) {
  kernels::requested_gpu_level();  // refuses a wrong one on any machine
  const int64_t count = choice.is_cpu() ? 0 : count_gpus();
  if (count == 0) {
    if (choice.device && !choice.is_cpu()) {
      refuse("the device is \"", *choice.device, "\", but ", why_no_gpu(),
             ", or choose \"cpu\" or \"auto\"");
    }
    mention_idle_gpu(choice.is_cpu() ? "the device is set to \"cpu\"" : why_no_gpu());
    return at::kCPU;
  }
  const auto by_rank =
      static_cast<at::DeviceIndex>(dist::Placement::from_environment().local_rank % count);
  const auto device =
      choice.names_one_gpu() ? *choice.device : preferred.value_or(at::Device(at::kCUDA, by_rank));
  if (device.index() >= count) {
    refuse("the device is \"", device,
           "\", but the last GPU that libtorch finds is cuda:", count - 1,
           "; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  return device;
}

void mention_idle_gpu(const std::string& cause) {
  if (std::filesystem::exists("/dev/nvidiactl") || count_gpus() > 0)
    notice("running on the CPU, although this machine has a GPU: " + cause);
}

void check_own_cards(const std::vector<std::string>& cards) {
  const std::set different(cards.begin(), cards.end());
  if (different.size() == cards.size()) return;
  refuse(cards.size(), " ranks have only ", different.size(),
         different.size() > 1 ? " GPUs" : " GPU",
         " among them, and NCCL needs one for each; start fewer ranks, or let them share with "
         "distributed.backend = \"gloo\"");
}

}  // namespace temper::engine
