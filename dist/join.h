#pragma once

#include <temper/core/options.h>
#include <temper/dist/group.h>
#include <temper/dist/placement.h>

namespace temper::dist {

enum class Backend : uint8_t {
  /// NCCL for a GPU's tensors if this build has it, and otherwise Gloo.
  automatic,
  /// Gloo for both, which lets ranks share a GPU.
  gloo,
};

bool built_with_nccl();

struct JoinOptions {
  double timeout = 600;
  Backend backend = Backend::automatic;

  void visit(Fields& field);
};

/// Meets the other ranks, or is a group of one if no launcher started this process. The group takes
/// tensors on the CPU and on `device`. When another rank dies, this process ends too.
std::shared_ptr<Group> join(at::Device device = at::kCPU, const JoinOptions& options = {},
                            const Placement& placement = Placement::from_environment());

}  // namespace temper::dist
