#include <temper/kernels/snapshot.h>

#include <ATen/ATen.h>

namespace temper::kernels {

Snapshot::Snapshot(at::Device device, TensorVector state)
    : generator_(at::globalContext().defaultGenerator(device)),
      draws_(generator_.get_state()),
      state_(std::move(state)),
      copies_(outcome({})) {}

void Snapshot::restore() {
  generator_.set_state(draws_);
  for (size_t i = 0; i < state_.size(); ++i) state_[i].data().copy_(copies_[i]);
}

TensorVector Snapshot::outcome(TensorVector results) const {
  for (const auto& tensor : state_) results.push_back(tensor.detach().clone());
  return results;
}

double Snapshot::distance(TensorVector results, const TensorVector& expected) const {
  const size_t first_of_state = results.size();
  results.insert(results.end(), state_.begin(), state_.end());
  if (results.size() != expected.size()) return HUGE_VAL;
  const auto wide = [](const at::Tensor& tensor) { return tensor.detach().to(at::kDouble); };
  auto total = at::zeros({}, at::TensorOptions(generator_.device()).dtype(at::kDouble));
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined() != expected[i].defined()) return HUGE_VAL;
    if (!results[i].defined()) continue;
    const auto [found, truth] = std::pair(wide(results[i]), wide(expected[i]));
    const auto equal = (found == truth) | (found.isnan() & truth.isnan());
    const auto error = (found - truth).masked_fill_(equal, 0).norm();
    const auto change = i < first_of_state ? truth : truth - wide(copies_[i - first_of_state]);
    total +=
        (error / change.nan_to_num(0, 0, 0).norm().clamp_min(1e-300)).nan_to_num(1).clamp_max(1);
  }
  return total.item<double>();
}

}  // namespace temper::kernels
