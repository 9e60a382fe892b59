#pragma once

#include <temper/dist/group.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

/// This folder holds all that depends on libtorch's version, or on headers that it does not ship.
namespace temper::dist {

using BackendPointer = c10::intrusive_ptr<c10d::Backend>;

struct BackendSetting {
  c10::intrusive_ptr<c10d::Store> store;
  int rank;
  int size;
  std::chrono::milliseconds timeout;
};

/// Talks from `address`, unless GLOO_SOCKET_IFNAME names an interface.
BackendPointer gloo_backend(const BackendSetting& setting, const std::string& address);
BackendPointer nccl_backend(const BackendSetting& setting);

std::unique_ptr<GradientReducer> bucketed_reducer(
    const c10::intrusive_ptr<c10d::ProcessGroup>& group, const std::vector<at::Tensor>& parameters,
    bool unused_parameters);

}  // namespace temper::dist
