#include <temper/attacks/missing_gradient.h>
#include <temper/nn/interceptor.h>

#include <ATen/core/dispatch/Dispatcher.h>

#include <regex>

namespace temper::attacks {
namespace {

/// The first sign of each kind; empty if there was none.
struct Signs {
  /// What no backward can pass through.
  std::string barrier;
  /// Where the graph from the images was cut.
  std::string cut;

  void observe(const c10::FunctionSchema& schema, const nn::Interceptor::Stack& stack) {
    static const std::regex for_inference("mkldnn|prepacked|cudnn_convolution_.*relu");
    const auto note = [](std::string& sign, bool seen, const std::string& cause) {
      if (sign.empty() && seen) sign = cause;
    };
    const auto& name = schema.name();
    note(barrier, std::regex_search(name, for_inference),
         "it was optimised for inference (" + name +
             "), so attack the module from before that step");
    note(barrier, name.find("quantize") != std::string::npos, "it is quantised (" + name + ")");
    for (auto given = stack.end() - std::ssize(schema.arguments()); given != stack.end(); ++given) {
      if (!given->isTensor() || !given->toTensor().defined()) continue;
      const auto& tensor = given->toTensor();
      note(barrier, tensor.is_inference() && !c10::InferenceMode::is_enabled(),
           "its weights were made under InferenceMode, so build or load it outside that");
      note(cut, tensor.requires_grad() && name.starts_with("aten::detach"),
           "it detaches a tensor, perhaps to hand it to another runtime");
      note(cut, tensor.requires_grad() && !at::GradMode::is_enabled(),
           "it runs with grad off, under NoGradGuard or InferenceMode");
    }
  }
};

}  // namespace

std::string missing_gradient(const nn::Classifier& model, const at::Tensor& images, bool certain) {
  const at::AutoGradMode with_grad(true);
  const auto input = images.detach().requires_grad_();
  Signs signs;
  try {
    const nn::Interceptor watch([&](const auto& op, auto& stack) {
      signs.observe(op.schema(), stack);
      op.callBoxed(stack);
    });
    model(input);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has seen it
  }
  if (!signs.barrier.empty() || !certain) return signs.barrier;
  return signs.cut.empty() ? "it computes outside libtorch, in another runtime" : signs.cut;
}

}  // namespace temper::attacks
