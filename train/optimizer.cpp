#include <temper/train/optimizer.h>

#include <ATen/ATen.h>

namespace temper::train {
namespace {

at::Tensor zeros_for(const at::Tensor& parameter) { return at::zeros_like(parameter.detach()); }

class Sgd final : public Optimizer {
 public:
  struct Options {
    double lr = 0.1;
    double momentum = 0.9;
    bool nesterov = false;
    double weight_decay = 5e-4;
    std::optional<double> low_momentum;

    void visit(Fields& field) {
      field("lr", lr, "the learning rate at the schedule's peak").above(0).at_most(100);
      field("momentum", momentum, "the momentum of SGD").at_least(0).at_most(1);
      field("low_momentum", low_momentum, "the momentum at the peak of a one-cycle schedule")
          .at_least(0)
          .at_most(1);
      field("nesterov", nesterov, "use Nesterov's momentum");
      field("weight_decay", weight_decay, "weight decay, which is added to the gradient")
          .at_least(0)
          .at_most(100);
    }
  };

  Sgd(const NamedTensors& parameters, const Options& options)
      : Optimizer(parameters), options_(options) {
    add_slot("momentum", zeros_for);
  }

  bool capturable() const override { return true; }

  void step(const ScheduleState& now) override {
    const at::NoGradGuard in_place;
    if (const auto& numbers = now.on_device; numbers.defined()) {
      const double fall = options_.momentum - options_.low_momentum.value_or(options_.momentum);
      return kernels::descend(
          descending({"momentum"}),
          {options_.nesterov ? kernels::Descent::nesterov : kernels::Descent::sgd,
           options_.weight_decay},
          at::stack({options_.lr * numbers[ScheduleState::kRate],
                     options_.momentum - fall * numbers[ScheduleState::kHeight]}));
    }
    const auto descent = gradients();
    const auto velocity = slot("momentum");
    const double momentum = options_.low_momentum
                                ? std::lerp(options_.momentum, *options_.low_momentum, now.height)
                                : options_.momentum;
    if (const auto decayed = decaying(weights()); !decayed.empty())
      at::_foreach_add_(decaying(descent), decayed, options_.weight_decay);
    at::_foreach_mul_(velocity, momentum);
    at::_foreach_add_(velocity, descent);
    if (options_.nesterov) at::_foreach_add_(descent, velocity, momentum);
    at::_foreach_add_(weights(), options_.nesterov ? descent : velocity, -options_.lr * now.rate);
  }

 private:
  Options options_;
};

/// Loshchilov and Hutter (2019).
class AdamW final : public Optimizer {
 public:
  struct Options {
    double lr = 1e-3;
    std::vector<double> betas{0.9, 0.999};
    double eps = 1e-8;
    double weight_decay = 1e-2;

    void visit(Fields& field) {
      field("lr", lr, "the learning rate at the schedule's peak").above(0).at_most(100);
      field("betas", betas, "decay rates of Adam's two moment estimates")
          .at_least(0)
          .at_most(1 - 1e-9);
      field("eps", eps, "the constant added to the denominator of Adam's update").above(0);
      field("weight_decay", weight_decay, "weight decay, decoupled from the gradient")
          .at_least(0)
          .at_most(100);
    }
  };

  AdamW(const NamedTensors& parameters, const Options& options)
      : Optimizer(parameters), options_(options) {
    if (options.betas.size() != 2)
      refuse("'optimizer.betas' must be two numbers, as in [0.9, 0.999]");
    add_slot("mean", zeros_for);
    add_slot("square", zeros_for);
    add_slot("steps", [](const at::Tensor& parameter) {
      return at::zeros({}, parameter.options().dtype(at::kDouble));
    });
  }

  bool capturable() const override { return true; }

  void step(const ScheduleState& now) override {
    const at::NoGradGuard in_place;
    if (now.on_device.defined()) {
      at::_foreach_add_(slot("steps"), 1);
      return kernels::descend(descending({"mean", "square", "steps"}),
                              {kernels::Descent::adamw,
                               options_.weight_decay,
                               {options_.betas[0], options_.betas[1]},
                               options_.eps},
                              options_.lr * now.on_device.narrow(0, ScheduleState::kRate, 1));
    }
    const double rate = options_.lr * now.rate;
    const auto mean = slot("mean");
    const auto square = slot("square");
    if (const auto decayed = decaying(weights()); !decayed.empty())
      at::_foreach_mul_(decayed, 1 - rate * options_.weight_decay);
    at::_foreach_lerp_(mean, gradients(), 1 - options_.betas[0]);
    at::_foreach_mul_(square, options_.betas[1]);
    at::_foreach_addcmul_(square, gradients(), gradients(), 1 - options_.betas[1]);

    std::vector<at::Scalar> lengths;
    std::vector<at::Scalar> corrections;
    for (const auto& steps : slot("steps")) {
      const auto count = steps.add_(1).item<double>();
      lengths.emplace_back(-rate / (1 - std::pow(options_.betas[0], count)));
      corrections.emplace_back(std::sqrt(1 - std::pow(options_.betas[1], count)));
    }
    const auto spread = at::_foreach_sqrt(square);
    at::_foreach_div_(spread, corrections);
    at::_foreach_add_(spread, options_.eps);
    at::_foreach_addcdiv_(weights(), mean, spread, lengths);
  }

 private:
  Options options_;
};

const bool kSgdAdded = optimizers().add<Sgd>("sgd", "stochastic gradient descent");
const bool kAdamWAdded = optimizers().add<AdamW>("adamw", "Adam with decoupled weight decay");

}  // namespace

std::vector<at::Tensor> Optimizer::weights() const {
  std::vector<at::Tensor> result;
  for (const auto& [key, parameter] : parameters_) {
    if (parameter.grad().defined()) result.push_back(parameter);
  }
  return result;
}

std::vector<at::Tensor> Optimizer::gradients() const {
  auto result = weights();
  for (auto& tensor : result) tensor = at::Tensor(tensor.grad());
  return result;
}

std::vector<at::Tensor> Optimizer::decaying(const std::vector<at::Tensor>& all) const {
  std::vector<at::Tensor> result;
  auto next = all.begin();
  for (const auto& [key, parameter] : parameters_) {
    if (!parameter.grad().defined()) continue;
    if (!undecayed_.contains(parameter.unsafeGetTensorImpl())) result.push_back(*next);
    ++next;
  }
  return result;
}

std::vector<at::Tensor> Optimizer::slot(const std::string& name) const {
  std::vector<at::Tensor> result;
  for (const auto& [key, parameter] : parameters_) {
    if (parameter.grad().defined()) result.push_back(state_.at(c10::str(name, "/", key)));
  }
  return result;
}

std::vector<kernels::Descending> Optimizer::descending(
    const std::vector<std::string>& slots) const {
  std::vector<kernels::Descending> result;
  for (const auto& [key, parameter] : parameters_) {
    if (!parameter.grad().defined()) continue;
    const auto in_slot = [&, &name = key](size_t i) {
      return i < slots.size() ? state_.at(c10::str(slots[i], "/", name)) : at::Tensor();
    };
    result.push_back({parameter.detach(), parameter.grad(), in_slot(0), in_slot(1), in_slot(2),
                      !undecayed_.contains(parameter.unsafeGetTensorImpl())});
  }
  return result;
}

void Optimizer::add_slot(const std::string& name,
                         const std::function<at::Tensor(const at::Tensor&)>& initial) {
  for (const auto& [key, parameter] : parameters_)
    state_[c10::str(name, "/", key)] = initial(parameter);
}

Registry<Optimizer, NamedTensors>& optimizers() {
  static Registry<Optimizer, NamedTensors> registry("optimizer");
  return registry;
}

}  // namespace temper::train
