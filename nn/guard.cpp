#include <temper/dist/statistics.h>
#include <temper/nn/guard.h>

#include <ATen/ATen.h>
#include <torch/csrc/jit/api/module.h>

namespace temper::nn {
namespace {

thread_local int guard_depth = 0;

}  // namespace

BnStateGuard::BnStateGuard(const Classifier& model, Statistics statistics) {
  if (model.module()) remember(model.module());
  if (model.script()) remember(*model.script());
  // Writes through data() bump no version, which would invalidate a graph that saved the buffer.
  for (auto& buffer : buffers_) {
    buffer = buffer.data();
    copies_.push_back(buffer.clone());
  }

  // In a model that is training, a BatchNorm in eval mode is frozen and stays so.
  const bool training = !modes_.empty() && modes_.front().saved;
  for (const Mode& mode : modes_) {
    const bool wanted =
        statistics == Statistics::batch && mode.is_batch_norm && (mode.saved || !training);
    if (mode.get() == wanted) continue;
    mode.set(wanted);
    may_be_shared_ = false;
  }
  ++guard_depth;
}

BnStateGuard::~BnStateGuard() {
  --guard_depth;
  for (const Mode& mode : modes_) {
    if (mode.get() != mode.saved) mode.set(mode.saved);
  }
  for (size_t i = 0; i < buffers_.size(); ++i) {
    // Comparing waits for a GPU, so it is left to models that other threads may be reading.
    if (may_be_shared_ && buffers_[i].equal(copies_[i])) continue;
    const c10::InferenceMode writable(buffers_[i].is_inference());
    buffers_[i].copy_(copies_[i]);
  }
}

bool BnStateGuard::active() { return guard_depth > 0; }

void BnStateGuard::remember(const std::shared_ptr<torch::nn::Module>& module) {
  modes_.push_back({[module] { return module->is_training(); },
                    [module](bool on) { module->train(on); }, dist::is_batch_norm(*module)});
  for (const auto& buffer : module->buffers(/*recurse=*/false)) buffers_.push_back(buffer);
  for (const auto& child : module->children()) remember(child);
}

void BnStateGuard::remember(const torch::jit::Module& script) {
  for (auto part : script.modules()) {
    if (!part.hasattr("training")) continue;  // frozen
    modes_.push_back({[part] { return part.is_training(); },
                      [part](bool on) mutable { part.setattr("training", on); },
                      part.hasattr("running_mean")});
  }
  for (const auto& buffer : script.buffers()) buffers_.push_back(buffer);
}

}  // namespace temper::nn
