#include <temper/attacks/attacked_model.h>
#include <temper/attacks/missing_gradient.h>
#include <temper/core/error.h>
#include <temper/core/text.h>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <bit>

namespace temper::attacks {
namespace {

/// Runs passes through the model, and takes them again if CUDA Graphs hold the memory they need.
auto with_memory(const at::Tensor& points, const auto& passes) {
  decltype(passes()) result;
  kernels::CudaGraphCache::ahead_of_graphs(points.device(), [&] { result = passes(); });
  return result;
}

}  // namespace

void visit_access(Fields& field, bool& fast_path, int64_t* eot) {
  field("fast_path", fast_path, "fuse the model's layers for speed where possible");
  if (eot)
    field("eot", *eot, "passes that each gradient is averaged over (EOT)").at_least(1).at_most(1e4);
}

int64_t round_batch_size(int64_t samples) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(samples)));
  return power >= 128 && samples <= power / 4 * 3 ? power / 4 * 3 : std::max<int64_t>(power, 16);
}

at::Tensor padded_to(const at::Tensor& rows, int64_t count) {
  if (!rows.defined() || rows.size(0) == count) return rows;
  return rows.index_select(
      0, at::arange(count, rows.options().dtype(at::kLong)).clamp_max_(rows.size(0) - 1));
}

AttackedModel::GeneratorGuard::GeneratorGuard(at::Device device)
    : generator_(at::globalContext().defaultGenerator(device)) {
  const std::scoped_lock lock(generator_.mutex());
  state_ = generator_.get_state();
}

AttackedModel::GeneratorGuard::~GeneratorGuard() {
  const std::scoped_lock lock(generator_.mutex());
  if (!generator_.get_state().equal(state_)) generator_.set_state(state_);
}

AttackedModel::AttackedModel(const nn::Classifier& model, const at::Tensor& images,
                             const Access& access, Progress progress)
    : model_(model),
      access_(access),
      uncached_(images.device(), nn::current_precision(images.device())),
      state_(model, access.batch_norm),
      progress_(std::move(progress)),
      samples_(images.size(0)) {
  // A generator's state cannot be read during a capture.
  if (!images.is_cpu() && !kernels::PooledGraph::capturing())
    device_generator_.emplace(images.device());
  // With batch statistics, a GPU takes the fused layers of a training pass instead.
  if (access.fast_path && (access.batch_norm == nn::Statistics::eval || images.is_cpu()))
    fast_.emplace(model, images);
}

at::Tensor AttackedModel::forward(const at::Tensor& points) const {
  advance(done_);
  if (fast_ && fast_->obstacle().empty()) return (*fast_)(points);
  if (points.is_cpu() && !recycled_) recycled_.emplace();
  return model_(points);
}

at::Tensor AttackedModel::logits(const at::Tensor& points) const {
  ++queries_;
  pass_count_ += points.size(0);
  return with_memory(points, [&] { return forward(points.detach()); });
}

at::Tensor AttackedModel::logits_after_small_changes(const at::Tensor& points,
                                                     const at::Tensor& samples) const {
  if (!fast_ || !points.is_cpu()) return logits(points);
  ++queries_;
  pass_count_ += points.size(0);
  advance(done_);
  return fast_->after_small_changes(points, samples);
}

bool AttackedModel::capturable() const { return fast_ && !progress_ && fast_->replays(); }

void AttackedModel::advance(double done) const {
  done_ = std::clamp(done, done_, 1.0);
  if (progress_ && !progress_(done_)) throw Cancelled();
}

void AttackedModel::add_steps(const at::Tensor& rows, const at::Tensor& steps) const {
  if (!steps_.defined()) steps_ = at::zeros({samples_}, steps.options());
  steps_.index_add_(0, rows.to(steps.device()), steps);
}

at::Tensor AttackedModel::steps() const {
  return steps_.defined() ? steps_
                          : at::full({samples_}, gradients_ > 0 ? gradients_ : queries_, at::kLong);
}

void AttackedModel::add_passes(const at::Tensor& rows, const at::Tensor& passes) const {
  if (!passes_.defined()) passes_ = at::zeros({samples_}, passes.options());
  passes_.index_add_(0, rows.to(passes.device()), passes);
}

at::Tensor AttackedModel::passes() const {
  return passes_.defined() ? passes_ : at::full({samples_}, pass_count_, at::kDouble) / samples_;
}

at::Tensor AttackedModel::plain_logits(const at::Tensor& points) const {
  pass_count_ += model_.draws() * points.size(0);
  const nn::FullPrecision exact(points.device());
  // The plain module needs far more memory for a sample, and libtorch keeps a plan for every size.
  const bool pads = !points.is_cpu() && access_.batch_norm == nn::Statistics::eval && samples_ > 16;
  const int64_t most =
      pads ? std::min<int64_t>(128, std::bit_floor(static_cast<uint64_t>(samples_))) : 16;
  const auto draw = [&] {
    std::vector<at::Tensor> logits;
    for (const auto& few : points.detach().split(most)) {
      const int64_t count = few.size(0);
      const auto given = pads && count > 0 ? padded_to(few, round_batch_size(count)) : few;
      logits.push_back(with_memory(points, [&] { return model_(given); }).slice(0, 0, count));
    }
    return at::cat(logits);
  };
  if (model_.draws() == 1) return draw();
  at::Tensor votes;
  for (int64_t i = 0; i < model_.draws(); ++i) {
    const auto logits = draw();
    const auto vote = logits.where(logits.isnan(), 0)
                          .scatter_add_(1, logits.argmax(1, true), at::ones_like(logits));
    votes = i == 0 ? vote : votes + vote;
  }
  return votes;
}

at::Tensor AttackedModel::input_gradient(const at::Tensor& points,
                                         const GradOutput& grad_output) const {
  const at::AutoGradMode with_grad(true);
  const nn::BackwardOnThisThread with_its_settings;
  const auto input = points.detach().clone().requires_grad_();  // the model may write into it
  const auto blame_the_model = [&](bool whatever_the_cause) {
    const auto cause = missing_gradient(model_, points, whatever_the_cause);
    if (cause.empty()) return;
    throw NoGradient("the model gives no gradient to its input: " + cause +
                     "; Square and transfer attacks need none");
  };
  try {
    const auto output = forward(input);
    auto gradient =
        output.requires_grad()
            ? torch::autograd::grad({output}, {input}, {grad_output(output.detach(), input)}, false,
                                    false, /*allow_unused=*/true)[0]
            : at::Tensor();
    if (!gradient.defined()) blame_the_model(true);
    return gradient;
  } catch (const NoGradient&) {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const std::exception&) {
    kernels::rethrow_if_hopeless(points.device());
    blame_the_model(false);
    throw;
  }
}

AttackedModel::LossAndGrad AttackedModel::loss_and_grad_once(const at::Tensor& points,
                                                             const Objective& objective,
                                                             const nn::Batch& batch,
                                                             const at::Tensor& clean_logits) const {
  LossAndGrad found{points};
  at::Tensor shrunk_by;
  at::Tensor past_logits;
  found.gradient = input_gradient(points, [&](const at::Tensor& logits, const at::Tensor& input) {
    found.logits = logits;
    const auto scores = logits.detach().requires_grad_();
    const auto values = objective(scores, batch, clean_logits);
    if (!values.sizes().equals({points.size(0)}) || !values.requires_grad()) {
      refuse("the objective gives values of shape ", shape_text(values.sizes()),
             values.requires_grad() ? "" : " without a gradient",
             ", but must give one differentiable value for each of ", points.size(0), " samples");
    }
    found.objective = values.detach();
    // The objective may read activations that a hook has kept.
    const auto both = torch::autograd::grad({values.sum()}, {scores, input}, {},
                                            /*retain_graph=*/true, false, /*allow_unused=*/true);
    if (!both[0].defined() && !both[1].defined())
      refuse("the objective does not depend on the model's output");
    auto grad_output = both[0].defined() ? both[0] : at::zeros_like(scores);
    past_logits = both[1];
    if (nn::compute_type(points) != at::kHalf && !(fast_ && fast_->type() == at::kHalf))
      return grad_output;
    // A confident sample's gradient would flush to zero.
    const auto largest = access_.batch_norm == nn::Statistics::eval
                             ? grad_output.abs().amax(1, true)
                             : grad_output.abs().max();
    shrunk_by = largest.clamp_min(1e-35) / 64;
    return grad_output / shrunk_by;
  });
  if (shrunk_by.defined())
    found.gradient = (found.gradient.flatten(1) * shrunk_by).view(points.sizes());
  if (past_logits.defined()) found.gradient = found.gradient + past_logits;
  if (batch.mask.defined()) found.gradient = found.gradient.where(batch.mask.to(at::kBool), 0);
  return found;
}

AttackedModel::LossAndGrad AttackedModel::loss_and_grad_in_parts(
    const at::Tensor& points, const Objective& objective, const nn::Batch& batch,
    const at::Tensor& clean_logits) const {
  const int64_t count = points.size(0);
  const bool separable = objective.separable() && batch.images.defined() && batch.size() == count;
  const int64_t most = fast_ && separable ? fast_->samples_for_one_tape(count) : count;
  if (most >= count) return loss_and_grad_once(points, objective, batch, clean_logits);
  std::array<kernels::TensorVector, 3> parts;
  for (const auto& rows : at::arange(count).split(most)) {
    const auto some = loss_and_grad_once(
        points.index_select(0, rows), objective, batch.select(rows),
        clean_logits.defined() ? clean_logits.index_select(0, rows) : clean_logits);
    parts[0].push_back(some.objective);
    parts[1].push_back(some.gradient);
    parts[2].push_back(some.logits);
  }
  return {points, at::cat(parts[0]), at::cat(parts[1]), at::cat(parts[2])};
}

AttackedModel::LossAndGrad AttackedModel::loss_and_grad(const at::Tensor& points,
                                                        const Objective& objective,
                                                        const nn::Batch& batch,
                                                        const at::Tensor& clean_logits) const {
  ++gradients_;
  pass_count_ += 2 * access_.eot * points.size(0);
  const auto once = [&] { return loss_and_grad_in_parts(points, objective, batch, clean_logits); };
  auto last = with_memory(points, once);
  if (access_.eot == 1) return last;
  auto sum = last.gradient;
  for (int64_t pass = 1; pass < access_.eot; ++pass) {
    last = with_memory(points, once);
    sum = sum + last.gradient;
  }
  last.gradient = sum / access_.eot;
  return last;
}

kernels::TensorVector AttackedModel::replayed(const std::string& name,
                                              const kernels::TensorVector& inputs,
                                              const kernels::Operation& work) const {
  if (!capturable()) return work(inputs);
  return fast_->replays()->run(c10::str(name, " ", access_.eot, " ", model_.preparation_id()),
                               inputs, work);
}

}  // namespace temper::attacks
