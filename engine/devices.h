#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>
#include <vector>

namespace temper::engine {

/// Where the user wants the work done.
struct DeviceChoice {
  /// Nothing for "auto". A GPU's index may be left open.
  std::optional<at::Device> device;

  /// Refuses all but "auto", "cpu", "cuda" and "cuda:N".
  static DeviceChoice parse(const std::string& text);

  bool is_cpu() const { return device && device->is_cpu(); }
  bool names_one_gpu() const { return device && device->has_index(); }
};

int64_t count_gpus();

/// This rank's device. Where the choice leaves the GPU open, that is
/// the `preferred` one, or else the one of the rank's number on its host.
at::Device choose_device(DeviceChoice choice, std::optional<at::Device> preferred = {});

/// The GPUs that this choice leaves open, as CUDA_VISIBLE_DEVICES names them.
std::vector<std::string> visible_gpus(DeviceChoice choice);

/// Gives a notice with the `cause` of work on the CPU, if the machine has a GPU.
void mention_idle_gpu(const std::string& cause);

/// Refuses ranks that share a GPU, which NCCL cannot serve. `cards` has each rank's card's
/// identity.
void check_own_cards(const std::vector<std::string>& cards);

}  // namespace temper::engine
