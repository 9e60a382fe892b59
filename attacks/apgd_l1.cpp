#include <temper/attacks/apgd.h>
#include <temper/attacks/norms/sparse.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// Where in its run's stages each sample is. All are N×1.
struct StagePlace {
  at::Tensor multiple_of_eps;
  at::Tensor begins;
  at::Tensor checks;
  /// Whether this iteration only scores the stage's last point, and another stage follows.
  at::Tensor hands_over;

  StagePlace(const at::Tensor& iteration, const std::vector<int64_t>& stages)
      : multiple_of_eps(at::ones_like(iteration)),
        begins(at::zeros_like(iteration, at::kBool)),
        checks(begins),
        hands_over(begins) {
    auto step = iteration;
    for (const int64_t& steps : stages) {
      begins = begins | (step == 0);
      checks =
          checks | ((step > 0) & (step <= steps) & (step % std::max<int64_t>(steps / 25, 1) == 0));
      if (&steps == &stages.back()) return;
      multiple_of_eps = multiple_of_eps + (step <= steps);
      hands_over = hands_over | (step == steps);
      step = step - (steps + 1);
    }
  }
};

/// What L1 keeps in the first columns of `ApgdState::progress`. All are N×1.
struct SparseSchedule {
  at::Tensor step_size;
  at::Tensor best_loss;
  /// How many values the best point had changed at the last check, and how many a step moves.
  at::Tensor changed;
  at::Tensor moved;

  static SparseSchedule of(const at::Tensor& progress) {
    const auto column = progress.split(1, 1);
    return {column[0], column[1], column[2], column[3]};
  }
};

}  // namespace

void ApgdState::update_in_l1(const AttackedModel::LossAndGrad& here, const Slots& slots,
                             const Threat& threat, const std::vector<int64_t>& stages) {
  const auto& images = slots.batch.images;
  const auto clean = images.flatten(1);
  const auto each = [&](const at::Tensor& values) { return by_sample(values, images); };
  const auto [multiple, begins, checks, hands_over] =
      StagePlace(slots.iteration.unsqueeze(1), stages);
  const auto eps = threat.within(slots.batch).radii(images).unsqueeze(1);
  const auto radius = multiple * eps;
  const auto old = SparseSchedule::of(progress);

  const auto loss = here.objective.to(at::kDouble).unsqueeze(1);
  const auto improved = begins | (loss > old.best_loss);
  best = at::where(each(improved), point, best);
  best_gradient = at::where(each(improved), here.gradient, best_gradient);
  const auto changed = (best.flatten(1) - clean).abs_().sign_().sum(1, true).to(at::kDouble);
  const auto sparser = checks & (changed < 0.95 * old.changed);
  const auto size =
      at::where(begins | sparser, radius,
                at::where(checks, at::maximum(old.step_size / 1.5, radius / 10), old.step_size));
  // A run from the clean image begins with 5% of the values, and counts as sparser at its first
  // check.
  const auto values = static_cast<double>(clean.size(1));
  const auto at_clean = begins & (changed == 0);
  const auto count = at::where(begins | checks, changed, old.changed).masked_fill(at_clean, values);
  const auto taken =
      at::where(begins | checks, changed / 1.5, old.moved).masked_fill(at_clean, values / 20);
  progress = at::cat(
      {size, at::where(improved, loss, old.best_loss), count, taken, progress.slice(1, 4)}, 1);

  const auto back = each(sparser | hands_over);
  const auto gradient = at::where(back, best_gradient, here.gradient).flatten(1);
  const auto moved =
      at::where(back, best, point)
          .flatten(1)
          .addcmul(signs_of_largest(gradient, taken), (size * ~hands_over).to(clean.dtype()));
  point =
      threat.ball().project_in_box(clean, moved, radius - eps * hands_over).view(images.sizes());
  bad_gradient = kernels::is_bad_gradient(gradient);
}

}  // namespace temper::attacks
