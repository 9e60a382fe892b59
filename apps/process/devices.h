#pragma once

#include <temper/train/recipe.h>

namespace temper::apps {

using train::DeviceChoice;

/// This rank's device. If that is the CPU of a machine with a GPU, a notice says so.
at::Device choose_device(DeviceChoice choice);

/// The GPUs that this choice may use, as CUDA_VISIBLE_DEVICES names them.
std::vector<std::string> visible_gpus(DeviceChoice choice);

/// That notice, with its cause.
std::string idle_gpu_notice(DeviceChoice choice, bool built_with_cuda);

/// Refuses ranks that share a GPU, which NCCL cannot serve. `cards` has each rank's card's
/// identity.
void check_own_cards(const std::vector<std::string>& cards);

}  // namespace temper::apps
