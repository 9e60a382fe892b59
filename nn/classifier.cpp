#include <temper/core/error.h>
#include <temper/core/text.h>
#include <temper/nn/classifier.h>
#include <temper/nn/fused/fast_path.h>
#include <temper/nn/fused/gpu_training.h>
#include <temper/nn/fused/training.h>
#include <temper/nn/guard.h>
#include <temper/nn/interceptor.h>
#include <temper/nn/precision.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/api/module.h>

#include <cstring>

namespace temper::nn {
namespace {

/// Eval-mode BatchNorm saves its running statistics for the backward pass, and a later train-mode
/// forward overwrites them without autograd noticing. So it is handed copies.
void read_copies_of_statistics(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
  const auto& schema = op.schema();
  if (schema.name().find("_norm") != std::string::npos) {
    const auto argument = [&](const char* name) { return Interceptor::argument(op, stack, name); };
    const auto* updates = argument("training") ? argument("training") : argument("use_input_stats");
    if (updates ? !updates->toBool() : !schema.is_mutable()) {
      for (auto* statistic : {argument("running_mean"), argument("running_var")}) {
        if (statistic && statistic->isTensor() && statistic->toTensor().defined()) {
          *statistic = statistic->toTensor().clone();
        }
      }
    }
  }
  op.callBoxed(stack);
}

void adapt_to_cudnn(const c10::OperatorHandle& op, Interceptor::Stack& stack) {
  const auto argument = [&](const char* name) { return Interceptor::argument(op, stack, name); };
  // Tracing writes the setting of that moment into each convolution of a TorchScript model.
  if (argument("allow_tf32") && kernels::ExactFloats::asked_for()) *argument("allow_tf32") = false;
  // cuDNN's recurrent layers have a gradient only in train mode, which differs only in its dropout.
  if (argument("bidirectional") && argument("train") && !argument("train")->toBool() &&
      at::GradMode::is_enabled()) {
    *argument("train") = true;
    *argument("dropout") = 0.0;
  }
  op.callBoxed(stack);
}

/// A user's model may write into its input. One that sets `requires_grad` needs the leaf itself.
at::Tensor forward_on_copy(Network& network, const at::Tensor& images) {
  if (network.has_fixed_structure()) return network.forward(images);
  try {
    return network.forward(images.clone());
  } catch (const std::exception& error) {
    if (!std::strstr(error.what(), "requires_grad flags of leaf")) throw;
  }
  return network.forward(images);
}

/// A callable, whose state is in `module` if that is not null.
struct ModuleNetwork final : Network {
  ModuleNetwork(Classifier::Forward call, std::shared_ptr<torch::nn::Module> module)
      : call(std::move(call)), module(std::move(module)) {}

  at::Tensor forward(const at::Tensor& images) override { return call(images); }
  Submodules submodules() override { return module ? submodules_of(*module) : Submodules(); }

  Classifier::Forward call;
  std::shared_ptr<torch::nn::Module> module;
};

}  // namespace

std::shared_ptr<fused::Engines> Classifier::new_engines() {
  return std::make_shared<fused::Engines>();
}

Classifier::Classifier(Forward forward, std::shared_ptr<torch::nn::Module> module)
    : Classifier(std::make_shared<ModuleNetwork>(std::move(forward), std::move(module))) {}

Classifier::Classifier(const torch::jit::Module& script) : Classifier(script_network(script)) {}

std::map<std::string, at::Tensor> Classifier::features(const at::Tensor& images) const {
  FeatureCollector collector;
  const Interceptor watch([](const c10::OperatorHandle& op, Interceptor::Stack& stack) {
    const auto& name = op.schema().name();
    if (name == "aten::linear" || name == "aten::addmm") {
      name_feature(
          "penultimate",
          Interceptor::argument(op, stack, name == "aten::linear" ? "input" : "mat1")->toTensor());
    }
    op.callBoxed(stack);
  });
  name_feature("logits", (*this)(images));
  return std::move(collector.features);
}

Classifier Classifier::after(Forward preparation) const {
  Classifier longer = *this;
  longer.preparation_ = [first = std::move(preparation), rest = *this](const at::Tensor& images) {
    return rest.prepared(first(images));
  };
  static std::atomic<uint64_t> preparations = 0;
  longer.preparation_id_ = ++preparations;
  return longer;
}

Classifier Classifier::unprepared() const {
  Classifier shorter = *this;
  shorter.preparation_ = nullptr;
  shorter.preparation_id_ = 0;
  return shorter;
}

Classifier Classifier::for_training() const {
  Classifier faster = *this;
  faster.training_ = std::make_shared<fused::TrainingConvolutions>();
  return faster;
}

Classifier Classifier::off_the_fast_path(std::string reason) const {
  Classifier slower = *this;
  slower.fast_path_ban_ = std::move(reason);
  return slower;
}

Classifier Classifier::voting(int64_t draws) const {
  Classifier steadier = *this;
  steadier.draws_ = draws;
  return steadier;
}

/// A model that calls squeeze() loses its batch dimension on one image, and so is given it twice.
at::Tensor Classifier::forward_one(const at::Tensor& image) const {
  try {
    if (auto logits = forward_on_copy(*network_, image); logits.dim() == 2 && logits.size(0) == 1)
      return logits;
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): any other cause comes again
  } catch (const std::runtime_error& error) {  // as TorchScript passes them on
    if (dynamic_cast<const InputError*>(&error)) throw;
  }
  const auto twice = network_->forward(at::cat({image, image}));
  return twice.dim() == 2 ? twice.slice(0, 0, twice.size(0) - 1) : twice;
}

Classifier Classifier::plain() const {
  Classifier slower = *this;
  slower.training_ = nullptr;
  return slower;
}

void Classifier::make_room_for_training() const {
  if (training_ && engines_->release_memory()) training_->release_memory();
}

void Classifier::around_passes(const at::Tensor& images, c10::function_ref<void()> passes) const {
  const bool guarded = BnStateGuard::active();
  const fused::GpuTraining layers(training_ &&
                                  (!guarded || BnStateGuard::uses_batch_statistics()) &&
                                  training_->uses_gpu_layers(*this, images));
  std::optional<Interceptor> for_cudnn;
  if (!images.is_cpu() && !has_fixed_structure()) for_cudnn.emplace(adapt_to_cudnn);
  if (training_ && !guarded) training_->expect(images);
  std::optional<Interceptor> protection;
  if ((at::GradMode::is_enabled() && !guarded) || fused::GpuTraining::active()) {
    protection.emplace([this](const c10::OperatorHandle& op, Interceptor::Stack& stack) {
      if (!training_ || !training_->take_over(op, stack)) read_copies_of_statistics(op, stack);
    });
  }
  passes();
  if (training_ && !guarded) training_->end_pass();
}

at::Tensor Classifier::operator()(const at::Tensor& images) const {
  if (!BnStateGuard::active() && at::GradMode::is_enabled()) make_room_for_training();
  const bool alone =
      images.size(0) == 1 && !has_fixed_structure() && !BnStateGuard::uses_batch_statistics();
  at::Tensor logits;
  around_passes(images, [&] {
    logits = alone ? forward_one(prepared(images)) : forward_on_copy(*network_, prepared(images));
  });
  if (logits.dim() != 2 || logits.size(0) != images.size(0)) {
    refuse("the model turns ", shape_text(images.sizes()), " into ", shape_text(logits.sizes()),
           ", but must give one row of logits for each image; wrap it in a module that does");
  }
  return logits.element_size() < 4 ? logits.to(at::kFloat) : logits;
}

}  // namespace temper::nn
