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
  /// Where floats became whole numbers, and where they went through a staircase.
  std::string cast;
  std::string flat;

  void observe(const c10::FunctionSchema& schema, const nn::Interceptor::Stack& stack) {
    static const std::regex for_inference("mkldnn|prepacked|cudnn_convolution_.*relu");
    static const std::regex staircase(
        "aten::(round|floor|ceil|trunc|sign|sgn|heaviside|floor_divide)_?");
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
      note(flat, tensor.requires_grad() && std::regex_match(name, staircase), name);
      const auto type = schema.argumentIndexWithName("dtype");
      const auto* to = type ? &stack[stack.size() - schema.arguments().size() + *type] : nullptr;
      note(cast,
           tensor.requires_grad() && to && to->isInt() &&
               c10::isIntegralType(to->toScalarType(), true),
           "it casts its values to whole numbers; give that step a straight-through gradient "
           "(BPDA)");
      note(cut, tensor.requires_grad() && name.starts_with("aten::detach"),
           "it detaches a tensor, perhaps to hand it to another runtime");
      note(cut, tensor.requires_grad() && !at::GradMode::is_enabled(),
           "it runs with grad off, under NoGradGuard or InferenceMode");
    }
  }
};

Signs signs_in(const nn::Classifier& model, const at::Tensor& images) {
  const at::AutoGradMode with_grad(true);
  const auto input = images.detach().clone().requires_grad_();
  Signs signs;
  try {
    const nn::Interceptor watch([&](const auto& op, auto& stack) {
      signs.observe(op.schema(), stack);
      op.callBoxed(stack);
    });
    model(input);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the caller has seen it
  }
  return signs;
}

}  // namespace

std::string flat_operation(const nn::Classifier& model, const at::Tensor& images) {
  const auto signs = signs_in(model, images);
  return signs.cut.empty() ? signs.flat : "";
}

std::string missing_gradient(const nn::Classifier& model, const at::Tensor& images, bool certain) {
  const auto signs = signs_in(model, images);
  if (!signs.barrier.empty() || !certain) return signs.barrier;
  if (!signs.cut.empty() || !signs.cast.empty()) return signs.cut.empty() ? signs.cast : signs.cut;
  return "it computes outside libtorch, in another runtime, or only compares its input";
}

}  // namespace temper::attacks
