#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/core/text.h>
#include <temper/kernels/cuda/job.h>
#include <temper/kernels/gpu_level.h>
#include <temper/kernels/graph_pool.h>
#include <temper/kernels/hopper/implicit_gemm.h>

#include <ATen/ATen.h>
#include <c10/util/env.h>

#include <mutex>

namespace temper::kernels {
namespace {

struct SettledLevels {
  std::mutex mutex;
  std::unordered_map<at::Device, GpuLevel> of;
};

SettledLevels& settled_levels() {
  static SettledLevels levels;
  return levels;
}

GpuLevel settle_level(at::Device device) {
  const auto wanted = requested_gpu_level();
  if (wanted == GpuLevel::plain) return wanted;
  const auto lowered = [&](GpuLevel level, const char* lack) {
    notice(c10::str(device, " works at the level ", name_of(level), ", because ", lack));
    return level;
  };
  if (!has_kernels_for(device))
    return lowered(GpuLevel::plain, "this build of Temper has no kernels for it");
  if (wanted >= GpuLevel::cudnn && cuda::cudnn_version() == 0)
    return lowered(GpuLevel::graphs, "this build of Temper lacks cuDNN's graph API");
  if (wanted == GpuLevel::hopper && (gpu_model(device).capability != 90 || !hopper::is_built()))
    return lowered(GpuLevel::cudnn, "the level hopper needs an H100 or H200, and a build for it");
  return wanted;
}

}  // namespace

GpuLevel requested_gpu_level() {
  static const auto level = [] {
    const auto name = plain_name(c10::utils::get_env(kGpuLevelVariable).value_or(""));
    if (name.empty()) return GpuLevel::cudnn;
    const auto* found = std::ranges::find(kGpuLevelNames, name);
    if (found == kGpuLevelNames.end()) {
      refuse(kGpuLevelVariable, " is '", name, "', but must be one of ",
             join({kGpuLevelNames.begin(), kGpuLevelNames.end()}));
    }
    return static_cast<GpuLevel>(found - kGpuLevelNames.begin());
  }();
  return level;
}

GpuLevel gpu_level(at::Device device) {
  if (device.is_cpu()) return GpuLevel::plain;
  auto& levels = settled_levels();
  const std::scoped_lock lock(levels.mutex);
  if (!levels.of.contains(device)) levels.of.emplace(device, settle_level(device));
  return levels.of.at(device);
}

std::string advice_for_fault(const std::exception& error) {
  const auto mentions = [message = message_of(error)](const char* words) {
    return message.find(words) != std::string::npos;
  };
  if (!mentions("CUDA error") && !mentions("CUDNN_")) return {};
  auto highest = GpuLevel::plain;
  const std::scoped_lock lock(settled_levels().mutex);
  for (const auto& [device, level] : settled_levels().of) highest = std::max(highest, level);
  if (highest == GpuLevel::plain) return {};
  return c10::str("The GPU has reported this at the level ", name_of(highest), ". Try again with ",
                  kGpuLevelVariable, "=", kGpuLevelNames.at(static_cast<size_t>(highest) - 1),
                  " in the environment; train-robust --check-device tries every level.");
}

void rethrow_if_hopeless(at::Device device) {
  try {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception&) {
    if (!device.is_cpu() && !PooledGraph::capturing()) at::zeros({1}, device).cpu();
  }
}

}  // namespace temper::kernels
