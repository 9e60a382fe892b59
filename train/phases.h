#pragma once

#include <temper/core/options.h>

namespace temper::train {

/// Stretches of epochs with their own size of crops and of batches. A list is empty, or has an
/// entry for each phase.
struct Phases {
  /// A new phase begins after each of these numbers of whole epochs.
  std::vector<int64_t> milestones = {};
  std::vector<int64_t> size = {};
  std::vector<int64_t> batch_size = {};

  void visit(Fields& field) {
    field("milestones", milestones, "a new phase begins after this many whole epochs").at_least(1);
    field("size", size, "the side of the resized crops in each phase").at_least(1).at_most(1e4);
    field("batch_size", batch_size, "the batch size in each phase, summed over all ranks")
        .at_least(1)
        .at_most(1e9);
  }

  /// The entry of one of the lists for an epoch, counted from 1.
  int64_t in_epoch(int64_t epoch, const std::vector<int64_t>& list, int64_t otherwise) const {
    if (list.empty()) return otherwise;
    return list.at(std::ranges::count_if(milestones, [&](int64_t after) { return after < epoch; }));
  }
};

}  // namespace temper::train
