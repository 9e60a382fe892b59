#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/core/text.h>
#include <temper/nn/batch.h>
#include <temper/nn/fused/check.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/nn/fused/incremental.h>
#include <temper/nn/fused/partition.h>
#include <temper/nn/fused/record.h>
#include <temper/nn/fused/rewrite.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <bit>

namespace temper::nn::fused {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Plain autograd takes far more memory than the engine, and a large image has values enough.
int64_t samples_to_check(const at::Tensor& images) {
  return is_large_image(images.sizes().slice(1)) ? 2 : 4;
}

struct ForwardRecord : torch::CustomClassHolder {
  std::shared_ptr<Engine> engine;
  Engine::Tape tape;
  std::vector<int64_t> sizes;
};

struct FusedNetwork : torch::autograd::Function<FusedNetwork> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& images,
                            const std::shared_ptr<Engine>& engine) {
    auto kept = c10::make_intrusive<ForwardRecord>();
    kept->engine = engine;
    kept->sizes = images.sizes().vec();
    context->saved_data["record"] = c10::IValue::make_capsule(kept);
    return engine->forward(images, &kept->tape);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const auto capsule = context->saved_data["record"].toCapsule();
    const auto& kept = static_cast<ForwardRecord&>(*capsule);
    return {kept.engine->backward(gradients[0], kept.tape).view(kept.sizes), {}};
  }
};

/// The images' kind, each layer's mode, and where its weights are. A recording holds on to that
/// memory, so no other weights can come to lie there.
std::vector<intptr_t> structure_of(Network& model, const at::Tensor& images) {
  std::vector<intptr_t> facts(images.sizes().begin() + 1, images.sizes().end());
  facts.insert(facts.end(), {static_cast<intptr_t>(images.scalar_type()), images.get_device()});
  for (const auto& layer : model.submodules()) {
    facts.push_back(layer.is_training() ? 1 : 0);
    for (const auto* tensors : {&layer.parameters, &layer.buffers}) {
      for (const auto& item : *tensors)
        facts.push_back(reinterpret_cast<intptr_t>(item.second.const_data_ptr()));
    }
  }
  return facts;
}

Recording recording_of(const Classifier& model, const at::Tensor& images) {
  Engines& kept = model.engines();
  if (!model.has_fixed_structure()) {
    // Such a model may wait for Python's lock, so none is held while it runs.
    std::unique_lock lock(kept.mutex);
    const auto earlier = kept.trace;
    lock.unlock();
    auto recording = record(model, images, earlier.get());
    lock.lock();
    kept.trace = recording.trace;
    lock.unlock();
    return recording;
  }
  auto structure = structure_of(*model.network(), images);
  const std::scoped_lock lock(kept.mutex);
  if (kept.recorded_for == structure) return {kept.trace, rewrite(partition(kept.trace))};
  auto [trace, graph] = record(model, images);
  kept.trace = trace;
  // Weights that the forward pass computes would stand still in the trace.
  kept.recorded_for = trace->computes_constants ? std::vector<intptr_t>() : structure;
  return {trace, graph};
}

/// Weights grow and shrink in training, and what was right for the first may not be for later ones.
bool is_due_for_check(int64_t uses) {
  constexpr int64_t kGrowth = 256;
  while (uses > 0 && uses % kGrowth == 0) uses /= kGrowth;
  return uses <= 1;
}

Engines::Checked take_engine(const Classifier& model, const Graph& graph,
                             const at::TensorOptions& options, Backend backend) {
  const std::scoped_lock lock(model.engines().mutex);
  auto& idle = model.engines().idle;
  const auto found = std::ranges::find_if(
      idle, [&](const auto& checked) { return checked.engine->fits(graph, options, backend); });
  if (found == idle.end()) return {};
  auto taken = std::move(*found);
  idle.erase(found);
  return taken;
}

}  // namespace

bool Engines::release_memory() {
  const std::scoped_lock lock(mutex);
  bool any = false;
  for (const auto& checked : idle) {
    if (checked.engine.use_count() == 1 && checked.engine->release_memory()) any = true;
  }
  return any;
}

FastPath::FastPath(Classifier whole, const at::Tensor& given, Backend backend)
    : model_(std::move(whole)) {
  try {
    kernels::CudaGraphCache::ahead_of_graphs(given.device(), [&] { prepare(given, backend); });
  } catch (const std::exception& error) {
    kernels::rethrow_if_hopeless(given.device());
    // If the fault is the model's own, the plain path reports it.
    obstacle_ = first_line_of(error);
  }
  if (!obstacle_.empty()) fallback("using plain autograd, not the fast path: " + obstacle_);
  if (obstacle_.empty() && is_verbose()) {
    notice(c10::str("the fast path runs on ", backend_name(),
                    "; not fused: ", unfused_.empty() ? "nothing" : join(unfused_)));
  }
}

void FastPath::prepare(const at::Tensor& given, Backend backend) {
  const auto model = model_.unprepared().plain();
  const auto images = model_.prepared(given.slice(0, 0, samples_to_check(given)));
  if (const auto& ban = model_.fast_path_ban(); !ban.empty()) throw Unsupported(ban);
  const auto [trace, graph] = recording_of(model, images);
  // A CPU has no faster way for float16 than float32.
  const bool stays_wide = trace->own_type == at::kHalf && images.is_cpu();
  const auto options = images.options().dtype(
      stays_wide ? at::kFloat : trace->own_type.value_or(compute_type(images)));
  auto checked = take_engine(model, graph, options, backend);
  auto& engine = checked.engine;
  if (!engine) engine = std::make_shared<Engine>(graph, options, backend);
  kernels::PooledGraph::keep_alive(engine);
  if (std::exchange(checked.signature, trace->signature) != trace->signature)
    checked = {engine, {}, 0, trace->signature};
  if (checked.disagreement.empty()) engine->load(graph);
  const bool may_check = !kernels::PooledGraph::capturing();
  if (checked.disagreement.empty() && may_check && is_due_for_check(++checked.uses)) {
    const auto fast = [&](const at::Tensor& input) { return FusedNetwork::apply(input, engine); };
    const auto untaped = [&](const at::Tensor& input) { return engine->forward(input, nullptr); };
    checked.disagreement =
        engine->has_regions() && !engine->has_statistics() && mixes_samples(untaped, images)
            ? "a sample's logits depend on the rest of the batch"
            : find_disagreement(model, fast, images, engine->block_size(given.size(0)),
                                trace->own_type);
  }
  if (checked.disagreement.empty() && may_check && !model.has_fixed_structure() &&
      given.size(0) > checked.largest_batch) {
    checked.largest_batch = given.size(0);
    checked.disagreement = find_unsteadiness(model_.plain(), given);
  }
  held_ = std::move(checked);
  obstacle_ = held_.disagreement;
  if (obstacle_.empty()) unfused_ = unfused_operations(graph);
}

FastPath::~FastPath() {
  if (!held_.engine) return;
  constexpr size_t kMostIdle = 8;
  const std::scoped_lock lock(model_.engines().mutex);
  auto& idle = model_.engines().idle;
  if (idle.size() == kMostIdle) idle.erase(idle.begin());
  idle.push_back(std::move(held_));
}

std::string FastPath::backend_name() const {
  return obstacle_.empty() ? held_.engine->backend_name() : "plain autograd";
}

at::Tensor FastPath::operator()(const at::Tensor& images) const {
  if (!obstacle_.empty() || images.size(0) == 0) return model_(images);
  const auto input = model_.prepared(images);
  if (input.requires_grad() && at::GradMode::is_enabled())
    return FusedNetwork::apply(input, held_.engine);
  return held_.engine->forward(input, nullptr);
}

at::Tensor FastPath::after_small_changes(const at::Tensor& images,
                                         const at::Tensor& samples) const {
  if (!obstacle_.empty() || images.size(0) == 0 || incremental_uses_ < 0)
    return (*this)(images.detach());
  if (!incremental_) incremental_ = std::make_unique<Incremental>(*held_.engine);
  if (!incremental_->pays(images.size(0))) return (*this)(images.detach());
  auto logits = incremental_->forward(model_.prepared(images.detach()), samples);
  // At the 16th use, the 256th and so on: the first has no earlier image.
  const auto uses = static_cast<uint64_t>(++incremental_uses_);
  if (uses < 16 || !std::has_single_bit(uses) || std::countr_zero(uses) % 4 != 0) return logits;
  auto whole = (*this)(images.detach());
  if (kernels::agrees(logits, whole, 2e-4)) return logits;
  fallback("computing whole images, not their changed pixels: the logits differ");
  incremental_uses_ = -1;
  return whole;
}

}  // namespace temper::nn::fused
