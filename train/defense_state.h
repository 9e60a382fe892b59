#pragma once

#include <temper/defenses/defense.h>
#include <temper/dist/group.h>
#include <temper/dist/shard.h>

namespace temper::train {

/// What a defense kept before a step, to put it back or to tell what the step wrote.
class StateBefore {
 public:
  StateBefore(const defenses::Defense& defense, const nn::Batch& batch);

  void restore() const;
  /// Gives every rank what any of them has written.
  void share(dist::Group& group, const dist::Shard& shard) const;

 private:
  struct Entry {
    defenses::Defense::Kept kept;
    /// The kept tensor before the step: all of it, or only the batch's rows.
    at::Tensor before;
  };

  at::Tensor samples_;
  std::vector<Entry> entries_;
};

}  // namespace temper::train
