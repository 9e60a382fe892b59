#include <temper/defenses/nuat.h>
#include <temper/nn/losses.h>

#include <ATen/ATen.h>

namespace temper::defenses {
namespace {

/// U Vᵀ of the singular value decomposition, by the scaled Newton-Schulz iteration (Chen and Chow,
/// 2014). Unlike libtorch's decomposition, it never waits for a GPU.
at::Tensor polar_factor(const at::Tensor& matrix) {
  if (matrix.size(0) < matrix.size(1)) return polar_factor(matrix.t()).t();
  auto factor = matrix.to(at::kDouble);
  factor = factor / factor.norm().clamp_min(1e-300);
  for (double lowest = 1e-5; lowest < 1 - 1e-12;) {
    const double stretch = std::sqrt(3 / (1 + lowest + lowest * lowest));
    const double cubed = stretch * stretch * stretch;
    factor = at::addmm(factor, factor, factor.t().mm(factor), 1.5 * stretch, -0.5 * cubed);
    lowest *= 1.5 * stretch - 0.5 * cubed * lowest * lowest;
  }
  return factor.to(matrix.dtype());
}

class CrossEntropyAndNuclearNorm final : public attacks::Objective {
 public:
  explicit CrossEntropyAndNuclearNorm(at::Tensor weight) : weight_(std::move(weight)) {}

  at::Tensor operator()(const at::Tensor& logits, const nn::Batch& batch,
                        const at::Tensor& clean_logits) const override {
    return attacks::CrossEntropy{}(logits, batch, {}) +
           weight_ * nuclear_norm_by_row(logits - clean_logits);
  }
  bool compares_with_clean() const override { return true; }

 private:
  at::Tensor weight_;
};

class StepFromCorner final : public attacks::Attack {
 public:
  explicit StepFromCorner(const Threat& threat) : Attack(threat, {}, 0) {}

 private:
  kernels::StepResult search(const attacks::AttackedModel& attacked, const nn::Batch& batch,
                             const attacks::Objective& objective, kernels::RngKey rng,
                             const at::Tensor& samples) const override {
    const auto& clean = batch.images;
    const auto allowed = threat().within(batch);
    const auto sides =
        keyed_noise(kernels::Distribution::uniform, rng, samples, clean.sizes(), clean.options());
    const auto start = allowed.step(clean, clean, sides - 0.5, threat().eps() / 2).point;
    const auto gradient =
        attacked.loss_and_grad(start, objective, batch, attacked.logits(clean)).gradient;
    return allowed.step(clean, start, gradient, threat().eps());
  }
};

}  // namespace

at::Tensor nuclear_norm_by_row(const at::Tensor& matrix) {
  return (polar_factor(matrix.detach()) * matrix).sum(1);
}

NuAt::NuAt(const SharedAttack& attack, const Options& options)
    : options_(checked(options)), step_(std::make_shared<StepFromCorner>(attack->threat())) {
  if (!attack->threat().ball().bounds_each_pixel())
    refuse("nuat is defined for the Linf norm only");
}

void NuAt::prepare(const Setup& setup) {
  epochs_ = std::max<int64_t>(1, setup.epochs);
  turn_ = keep_state("turn", at::zeros({}, setup.options));
}

at::Tensor NuAt::loss(const nn::Classifier& model, const nn::Batch& batch) {
  if (!turn_.defined()) refuse("NuAT's weight rises over the run; call prepare() before loss()");
  if (!batch.key) refuse("NuAT's weight rises with the epoch, so the batch needs a key");
  const auto weight =
      (batch.key->present_epoch().to(turn_.dtype()) / epochs_).clamp_max(1) * options_.lambda;
  const auto adversarial = (*step_)(model, batch, CrossEntropyAndNuclearNorm(weight * turn_));
  turn_.copy_(1 - turn_);
  const auto clean_logits = model(batch.images);
  const auto drift = nuclear_norm_by_row(model(adversarial) - clean_logits);
  const auto fit = nn::cross_entropy(clean_logits, batch);
  log_term("cross_entropy", fit);
  log_term("nuclear_norm", drift);
  return (fit + weight * drift).mean();
}

const bool kNuAtAdded = defenses().add<NuAt>(
    "nuat", "one attack step and a nuclear-norm term (Sriramanan et al., 2021)");

}  // namespace temper::defenses
