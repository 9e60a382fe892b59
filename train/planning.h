#pragma once

#include <temper/core/monitor.h>
#include <temper/dist/group.h>
#include <temper/kernels/plans.h>

#include <functional>

namespace temper::train {

/// The convolutions' plans that a run has chosen by timing. Empty if it has chosen none.
struct StoredPlans {
  std::string hardware = {};
  kernels::PlanNames names = {};
};

/// Makes all ranks use the same plans, and returns them: the stored ones if they are for this card,
/// cuDNN and level, and otherwise the fastest in rank 0's `rehearsal`.
StoredPlans settle_plans(const StoredPlans& stored, at::Device device, dist::Group& group,
                         Monitor& monitor, const std::function<void()>& rehearsal);

}  // namespace temper::train
