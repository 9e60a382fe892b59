#include <temper/nn/guard.h>

#include <ATen/ATen.h>

namespace temper::nn {
namespace {

thread_local std::optional<Statistics> newest_guard;

/// One kernel for each type, where a GPU would otherwise need one for each tensor.
void copy_together(const std::vector<at::Tensor>& targets, const std::vector<at::Tensor>& sources) {
  std::map<std::tuple<bool, at::ScalarType, int64_t>, std::array<std::vector<at::Tensor>, 2>> alike;
  for (size_t i = 0; i < targets.size(); ++i) {
    auto& [to, from] =
        alike[{targets[i].is_inference(), targets[i].scalar_type(), targets[i].get_device()}];
    to.push_back(targets[i]);
    from.push_back(sources[i]);
  }
  for (const auto& [kind, lists] : alike) {
    const c10::InferenceMode writable(std::get<bool>(kind));
    at::_foreach_copy_(lists[0], lists[1]);
  }
}

}  // namespace

BnStateGuard::BnStateGuard(const Classifier& model, Statistics statistics)
    : model_(model), layers_(model.network()->submodules()) {
  for (const auto& layer : layers_) {
    modes_.push_back(layer.is_training());
    if (model.has_fixed_structure() && statistics == Statistics::eval) continue;
    for (const auto& item : layer.buffers) buffers_.push_back(item.second);
  }
  // Writes through data() bump no version, which would invalidate a graph that saved the buffer.
  for (auto& buffer : buffers_) {
    buffer = buffer.data();
    // An expanded buffer cannot be written as a whole.
    for (int64_t axis = 0; axis < buffer.dim() && buffer.layout() == at::kStrided; ++axis) {
      if (buffer.stride(axis) == 0) buffer = buffer.slice(axis, 0, 1);
    }
    copies_.push_back(at::empty_like(buffer));
  }
  copy_together(copies_, buffers_);

  // In a model that is training, a BatchNorm in eval mode is frozen and stays so.
  const bool training = !modes_.empty() && modes_.front();
  for (size_t i = 0; i < layers_.size(); ++i) {
    const bool wanted =
        statistics == Statistics::batch && layers_[i].is_batch_norm && (modes_[i] || !training);
    if (layers_[i].is_training() == wanted) continue;
    layers_[i].set_training(wanted);
    may_be_shared_ = false;
  }
  outer_ = std::exchange(newest_guard, statistics);
}

BnStateGuard::~BnStateGuard() {
  newest_guard = outer_;
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (layers_[i].is_training() != modes_[i]) layers_[i].set_training(modes_[i]);
  }
  // Other threads may be reading a model whose modes were right already, so only changes are
  // undone. On a GPU, comparing would wait for it, and writing the same values again disturbs no
  // one.
  const bool spares_unchanged = may_be_shared_ && !model_.has_fixed_structure();
  std::array<std::vector<at::Tensor>, 2> changed;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (spares_unchanged && buffers_[i].is_cpu() && buffers_[i].equal(copies_[i])) continue;
    changed[0].push_back(buffers_[i]);
    changed[1].push_back(copies_[i]);
  }
  try {
    copy_together(changed[0], changed[1]);
  } catch (const c10::AcceleratorError&) {
    return;  // the next call reports it
  }
}

bool BnStateGuard::active() { return newest_guard.has_value(); }
bool BnStateGuard::uses_batch_statistics() { return newest_guard == Statistics::batch; }

}  // namespace temper::nn
