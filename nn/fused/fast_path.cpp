#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/kernels/noise.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/nn/fused/record.h>
#include <temper/nn/fused/rewrite.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace temper::nn::fused {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr int64_t kCheckedSamples = 4;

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

/// Compares the engine with the plain module in full precision, on a few images. The engine gets
/// copies of them that fill a block of `batch`, because its algorithms depend on that size.
std::string find_disagreement(const Classifier& model, const std::shared_ptr<Engine>& engine,
                              const at::Tensor& images, int64_t batch) {
  const Tolerance allowed = tolerance(compute_type(images));
  const FullPrecision exact(images.device());
  const at::AutoGradMode with_grad(true);
  // Flat regions tie in max pooling, where either path's choice is right; noise breaks the ties.
  const auto few = images.detach();
  const auto noise = kernels::keyed_noise(kernels::Distribution::uniform, kernels::Stream(0),
                                          at::arange(few.size(0)), few.sizes(), few.options());
  const auto input = few.lerp(noise, 0.125).requires_grad_();
  const auto plain = model(input);
  if (!plain.requires_grad()) return "the model gives no gradient";
  const auto mixture = at::arange(plain.numel(), plain.options()).cos().view_as(plain);
  const auto gradient = [&](const at::Tensor& logits) {
    return torch::autograd::grad({logits}, {input}, {mixture})[0];
  };
  const auto plain_gradient = gradient(plain);
  const auto rows =
      at::arange(std::max(few.size(0), engine->block_size(batch)), few.options().dtype(at::kLong)) %
      few.size(0);
  const auto fast =
      FusedNetwork::apply(input.index_select(0, rows), engine).slice(0, 0, few.size(0));
  const auto differs = [](const at::Tensor& value, const at::Tensor& truth, double limit) {
    return !((value - truth).norm() <= limit * truth.norm()).item<bool>();
  };
  if (differs(fast, plain, allowed.logits)) return "its logits differ from the plain module's";
  if (differs(gradient(fast), plain_gradient, allowed.gradient))
    return "its gradient differs from plain autograd's";
  return {};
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

Tolerance tolerance(at::ScalarType type) {
  if (type == at::kDouble) return {1e-9, 1e-7};
  if (type == at::kFloat) return {1e-4, 2e-2};
  return type == at::kHalf ? Tolerance{1e-2, 0.2} : Tolerance{8e-2, 0.5};
}

FastPath::FastPath(const Classifier& whole, const at::Tensor& given, Backend backend)
    : model_(whole) {
  try {
    const auto model = whole.unprepared();
    const auto images = whole.prepared(given.slice(0, 0, kCheckedSamples));
    const Graph graph = rewrite(record(model, images));
    const auto options = images.options().dtype(compute_type(images));
    auto checked = take_engine(model, graph, options, backend);
    const bool first_use = !checked.engine;
    if (first_use) checked.engine = std::make_shared<Engine>(graph, options, backend);
    if (checked.disagreement.empty()) checked.engine->load(graph);
    if (first_use)
      checked.disagreement = find_disagreement(model, checked.engine, images, given.size(0));
    held_ = std::move(checked);
    obstacle_ = held_.disagreement;
  } catch (const std::exception& error) {
    // If the fault is the model's own, the plain path reports it.
    obstacle_ = first_line_of(error);
  }
  if (!obstacle_.empty()) notice("using plain autograd, not the fast path: " + obstacle_);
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

}  // namespace temper::nn::fused
