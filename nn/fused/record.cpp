#include <temper/core/error.h>
#include <temper/nn/fused/record.h>
#include <temper/nn/fused/translate.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <unordered_map>

namespace temper::nn::fused {
namespace {

/// Follows which tensors come from the images. Every other tensor is a constant, whose value is
/// taken as it stands, so weights may be computed in any way.
class Recorder {
 public:
  explicit Recorder(const at::Tensor& images) {
    const auto extent = extent_of(images);
    graph_.push_back({{.shape = {.input = extent, .output = extent}}});
    bind(images, 0);
  }

  void observe(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
    const auto& schema = op.schema();
    Call call{schema.name(), {stack.end() - std::ssize(schema.arguments()), stack.end()}, {}, {}};
    bool from_images = false;
    for (const auto& argument : call.arguments) {
      call.nodes.push_back(argument.isTensor() ? node_of(argument.toTensor()) : kNoNode);
      argument.visit([&](const c10::IValue& part) {
        from_images = from_images || (part.isTensor() && node_of(part.toTensor()) != kNoNode);
        return false;
      });
    }
    op.callBoxed(stack);
    // The model's own code may catch exceptions, so the first obstacle is kept until it returns.
    if (!obstacle_.empty()) return;
    if (!from_images) {
      if (op.hasTag(at::Tag::nondeterministic_seeded)) obstacle_ = call.name + " is random";
      return;
    }
    try {
      if (!at::GradMode::is_enabled())
        throw Unsupported("runs with grad off, as a custom backward does");
      if (schema.returns().size() != 1 || !stack.back().isTensor())
        throw Unsupported("is not known");
      call.result = stack.back().toTensor();
      const int node = translate(call, graph_);
      if (schema.is_mutable()) outdate_aliases(call.result);
      bind(call.result, node);
    } catch (const Unsupported& error) {
      obstacle_ = call.name + " " + error.what();
    }
  }

  Graph finish(const at::Tensor& logits) {
    const int last = node_of(logits);
    if (!obstacle_.empty()) throw Unsupported(obstacle_);
    if (last <= 0) throw Unsupported("the logits are not computed from the images by libtorch");
    if (graph_[last].shape.output[0] != logits.size(1))
      throw Unsupported("the logits are a flattened map");
    graph_.resize(last + 1);
    return std::move(graph_);
  }

 private:
  struct Tracked {
    at::Tensor tensor;  // held, so that its address is not reused
    int node;
  };

  void bind(const at::Tensor& tensor, int node) {
    tracked_.insert_or_assign(tensor.unsafeGetTensorImpl(), Tracked{tensor, node});
  }

  int node_of(const at::Tensor& tensor) {
    const auto found = tracked_.find(tensor.unsafeGetTensorImpl());
    if (found == tracked_.end()) return kNoNode;
    if (found->second.node == kNoNode && obstacle_.empty()) {
      obstacle_ = "a tensor is changed in place through a view";
    }
    return found->second.node;
  }

  void outdate_aliases(const at::Tensor& changed) {
    for (auto& [address, other] : tracked_) {
      if (other.tensor.is_alias_of(changed)) other.node = kNoNode;
    }
  }

  Graph graph_;
  std::unordered_map<const c10::TensorImpl*, Tracked> tracked_;
  std::string obstacle_;
};

}  // namespace

Graph record(const Classifier& model, const at::Tensor& images) {
  if (images.dim() != 4 && images.dim() != 2) throw Unsupported("the input is not N×C×H×W");
  // Two samples cost little, and tell the batch dimension from a broadcast one.
  auto sizes = images.sizes().vec();
  sizes[0] = 2;
  const auto probe = images.detach().narrow(0, 0, 1).expand(sizes).contiguous().requires_grad_();
  const Autocast exact(images.device(), Precision::fp32);
  const at::AutoGradMode with_grad(true);
  Recorder recorder(probe);
  at::Tensor logits;
  try {
    const Interceptor watch([&](const auto& op, auto& stack) { recorder.observe(op, stack); });
    logits = model(probe);
  } catch (const std::exception& error) {
    const auto message = message_of(error);
    throw Unsupported("a batch of two fails (" + message.substr(0, message.find('\n')) + ")");
  }
  return recorder.finish(logits);
}

}  // namespace temper::nn::fused
