#include <temper/train/defense_state.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

/// The rows of all ranks. Doubles hold every other type's values exactly.
at::Tensor of_all_ranks(dist::Group& group, const at::Tensor& rows, const dist::Shard& shard) {
  auto sizes = rows.sizes().vec();
  sizes[0] = shard.total;
  const auto all = at::zeros(sizes, rows.options().dtype(at::kDouble));
  all.narrow(0, shard.begin, shard.size).copy_(rows);
  group.sum(all);
  return all.to(rows.dtype());
}

}  // namespace

StateBefore::StateBefore(const defenses::Defense& defense, const nn::Batch& batch)
    : samples_(batch.key ? batch.key->samples : at::arange(batch.size())) {
  for (auto [name, kept] : defense.kept_state()) {
    kept.tensor = kept.tensor.detach();
    entries_.push_back({kept, kept.by_sample
                                  ? kept.tensor.index_select(0, samples_.to(kept.tensor.device()))
                                  : kept.tensor.clone()});
  }
}

void StateBefore::restore() const {
  for (const auto& [kept, before] : entries_) {
    kept.by_sample ? kept.tensor.index_copy_(0, samples_.to(before.device()), before)
                   : kept.tensor.copy_(before);
  }
}

void StateBefore::share(dist::Group& group, const dist::Shard& shard) const {
  if (group.size() == 1) return;
  for (const auto& [kept, before] : entries_) {
    const auto& now = kept.tensor;
    if (kept.by_sample) {
      const auto samples = samples_.to(now.device());
      const auto everyones = of_all_ranks(group, samples, shard);
      now.index_copy_(0, everyones, of_all_ranks(group, now.index_select(0, samples), shard));
      continue;
    }
    // A rank without samples has nothing to say, and its means are NaN.
    const auto written = (now != before)
                             .logical_and(at::scalar_tensor(
                                 shard.size > 0, at::TensorOptions(now.device()).dtype(at::kBool)));
    const auto sums =
        at::stack({now.to(at::kDouble).where(written, 0), written.to(at::kDouble)}).contiguous();
    group.sum(sums);
    now.copy_(at::where(sums[1] > 0, (sums[0] / sums[1]).to(now.dtype()), before));
  }
}

}  // namespace temper::train
