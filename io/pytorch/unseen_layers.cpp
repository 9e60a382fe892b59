#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/io/pytorch/unseen_layers.h>
#include <temper/nn/guard.h>
#include <temper/nn/interceptor.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <regex>

namespace temper::io {
namespace {

using Activation = std::function<at::Tensor(const at::Tensor&)>;

/// How far the means and variances of BatchNorm's inputs are from the running ones, on average. The
/// model's own activation gives way to `other`. It is NaN if nothing can be told.
double misfit(const nn::Classifier& model, const at::Tensor& images, const Activation& other = {}) {
  if (images.std().item<double>() == 0) return NAN;
  static const std::regex activation("aten::(relu|silu)_?");
  const at::NoGradGuard only_values;
  const nn::BnStateGuard in_eval_mode(model);
  std::vector<at::Tensor> misfits;
  const nn::Interceptor watch([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
    const auto tensor = [&](const char* name) {
      return nn::Interceptor::argument(op, stack, name)->toTensor();
    };
    if (other && std::regex_match(op.schema().name(), activation)) {
      const auto maps = tensor("self");
      stack.back() = op.schema().is_mutable() ? maps.copy_(other(maps)) : other(maps);
      return;
    }
    constexpr int64_t kFewestValues = 32;
    if (op.schema().name() == "aten::batch_norm" && tensor("input").dim() == 4 &&
        tensor("input").numel() >= kFewestValues * tensor("input").size(1)) {
      const auto [variance, mean] = at::var_mean(tensor("input"), {0, 2, 3});
      const auto usual = tensor("running_var") + 1e-5;
      const auto by_channel = (mean - tensor("running_mean")).square() / usual +
                              ((variance + 1e-5) / usual).log().square() / 4;
      misfits.push_back(by_channel.median());
    }
    op.callBoxed(stack);
  });
  model(images);
  return misfits.empty() ? NAN : at::stack(misfits).mean().item<double>();
}

}  // namespace

void check_stated_architecture(const std::string& stated, const std::string& file,
                               const std::string& option) {
  static const std::regex variant("blur|resnetaa|silu|[cgs]elu|[^a-z]elu|mish|leaky|softplus|tanh");
  if (!std::regex_search(lower_case(stated), variant)) return;
  refuse(file, " says that it holds a ", stated,
         ", which has the keys of a built-in architecture but computes something else; bring it in "
         "with torch.export, or name the built-in one with ",
         option, " if that is wrong");
}

std::optional<bool> fits_better(const nn::Classifier& first, const nn::Classifier& second,
                                const at::Tensor& images) {
  const auto [ours, theirs] = std::pair(misfit(first, images), misfit(second, images));
  // Statistics that no images have moved fit neither.
  if (!(std::min(ours, theirs) < std::min(1.0, std::max(ours, theirs) / 2))) return std::nullopt;
  return ours < theirs;
}

void check_activation(const nn::Classifier& model, const at::Tensor& images,
                      const std::string& file) {
  const double own = misfit(model, images);
  constexpr double kSamplingError = 0.01;
  if (!(own > kSamplingError)) return;
  const std::map<std::string, Activation> others{
      {"ELU", [](const at::Tensor& maps) { return at::elu(maps); }},
      {"GELU", [](const at::Tensor& maps) { return at::gelu(maps); }},
      {"LeakyReLU", [](const at::Tensor& maps) { return at::leaky_relu(maps, 0.1); }},
      {"Mish", [](const at::Tensor& maps) { return at::mish(maps); }},
      {"ReLU", [](const at::Tensor& maps) { return at::relu(maps); }},
      {"SiLU", [](const at::Tensor& maps) { return at::silu(maps); }},
      {"Softplus", [](const at::Tensor& maps) { return at::softplus(maps); }}};
  std::pair<double, std::string> best{HUGE_VAL, ""};
  for (const auto& [name, activation] : others) {
    if (const double found = misfit(model, images, activation); found < best.first)
      best = {found, name};
  }
  if (best.first < std::min(0.1, own / 4))
    refuse(
        file, " has BatchNorm statistics that fit an activation like ", best.second,
        ", and not that of the built-in architecture with its keys; bring it in with torch.export");
}

}  // namespace temper::io
