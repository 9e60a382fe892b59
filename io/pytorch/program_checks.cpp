#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/io/normalisation.h>
#include <temper/io/pytorch/program_checks.h>
#include <temper/nn/batch_limits.h>
#include <temper/nn/behaviour.h>
#include <temper/nn/guard.h>
#include <temper/nn/interceptor.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <regex>

namespace temper::io {

nn::Classifier for_any_batch_size(const nn::Classifier& script, const at::Tensor& images) {
  const auto takes = [&](int64_t size) {
    const at::NoGradGuard only_values;
    const nn::BnStateGuard in_eval_mode(script);
    try {
      const auto logits = script.network()->forward(images.slice(0, 0, 1).repeat({size, 1, 1, 1}));
      return logits.dim() == 2 && logits.size(0) == size;
    } catch (const std::exception&) {
      return false;
    }
  };
  if (takes(2) && takes(3)) return script;
  for (const int64_t size : {1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100, 128, 256}) {
    if (!takes(size)) continue;
    for (const auto& layer : script.network()->submodules()) layer.set_training(false);
    return [script, size](const at::Tensor& batch) {
      return nn::BatchLimits{size, size}.run(script, batch);
    };
  }
  return script;
}

bool does_normalisation(const nn::Classifier& model, const at::Tensor& images,
                        const nn::Normalisation& stated, const std::string& what,
                        const std::string& way_out) {
  if (is_neutral(stated) || stated.per_image) return false;
  static const std::regex arithmetic("aten::(sub|add|mul|div|linear|matmul|_?conv.*)_?");
  const at::AutoGradMode with_grad(true);  // which tells the images from constants
  const nn::BnStateGuard in_eval_mode(model);
  // Such operations on the images or on single channels, each with its constant if it has one.
  struct Step {
    std::string name;
    bool is_on_one_channel = false;
    std::vector<double> values;
  };
  const auto channels = static_cast<size_t>(images.size(1));
  std::vector<Step> steps;
  const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
    const auto& name = op.schema().name();
    const auto first = stack.end() - std::ssize(op.schema().arguments());
    if (steps.size() < 2 * channels && std::regex_match(name, arithmetic) && first->isTensor() &&
        first->toTensor().requires_grad()) {
      const bool is_on_one_channel = first->toTensor().numel() * images.size(1) == images.numel();
      if (first->toTensor().dim() == 4 || is_on_one_channel) {
        const auto other = first[1].isTensor()
                               ? first[1].toTensor()
                               : at::scalar_tensor(first[1].toScalar(), at::kDouble);
        steps.push_back({name, is_on_one_channel, {}});
        if (other.numel() <= images.size(1) && !other.requires_grad()) {
          const auto flat = other.to(at::kCPU, at::kDouble).contiguous();
          steps.back().values.assign(flat.const_data_ptr<double>(),
                                     flat.const_data_ptr<double>() + flat.numel());
        }
      }
    }
    op.callBoxed(stack);
  });
  model(images.detach().requires_grad_());
  steps.resize(2 * channels);
  nn::Normalisation own;
  const auto shifts_one_channel = [](const Step& step) {
    return step.is_on_one_channel && step.name.starts_with("aten::sub");
  };
  if (std::ranges::count_if(steps, shifts_one_channel) != images.size(1)) steps.resize(2);
  for (size_t i = 0; i < steps.size(); i += 2) {
    if (!steps[i].name.starts_with("aten::sub") || steps[i].values.empty()) return false;
    std::ranges::copy(steps[i].values, std::back_inserter(own.mean));
    std::ranges::copy(
        steps[i + 1].name.starts_with("aten::div") ? steps[i + 1].values : std::vector{1.0},
        std::back_inserter(own.std));
  }
  if (is_neutral(own)) return false;
  if (!are_alike(own, stated))
    refuse(what, " normalises its input itself, with ", normalisation_text(own), ", but is given ",
           normalisation_text(stated), " too; ", way_out, ", or write both into the model");
  return true;
}

void check_modes(const nn::Classifier& model, const at::Tensor& images, const std::string& file) {
  const auto in_eval = nn::behaviour_of(model, images, false);
  const auto in_training = nn::behaviour_of(model, images, true);
  const char* way_out = "export it in train mode, or use torch.jit.script";
  if (in_eval.moves_statistics)
    refuse(file, " was traced in train mode, so its BatchNorm has no eval mode; ", way_out);
  if (in_eval.is_random) {
    notice(file +
           " stays random in eval mode, so attacks and validation see that too; if it should not, "
           "use torch.jit.script");
  }
  const auto layers = model.network()->submodules();
  if (!in_training.moves_statistics && std::ranges::any_of(layers, [](const Submodule& layer) {
        return layer.buffers.contains("running_mean");
      }))
    refuse(file, " was decomposed in eval mode, so its BatchNorm cannot train; ", way_out);
}

}  // namespace temper::io
