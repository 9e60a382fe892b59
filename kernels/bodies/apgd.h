#pragma once

#include <temper/kernels/bodies/step.h>

namespace temper::kernels::bodies {

/// What APGD (Croce and Hein, 2020) knows of one sample's run, as a row of doubles.
struct ApgdProgress {
  double step_size;
  double best_loss;
  double last_loss;
  /// The best loss at the last checkpoint, and whether the step was halved there.
  double checked_loss;
  double halved;
  /// The iterations from that checkpoint to the next, those done, and those that raised the loss.
  double window;
  double done;
  double rises;

  C10_HOST_DEVICE static double share(int64_t steps, double fraction) {
    return larger(::floor(fraction * static_cast<double>(steps)), 1.0);
  }

  /// The first loss is compared with zero and not with the start's, as in the authors' code.
  C10_HOST_DEVICE static ApgdProgress start(double loss, double eps, int64_t steps) {
    return {2 * eps, loss, 0, loss, 1, share(steps, 0.22), 0, 0};
  }

  /// Returns whether to go back to the best point, with half the step.
  C10_HOST_DEVICE bool record(double loss, int64_t steps) {
    rises += loss > last_loss ? 1 : 0;
    last_loss = loss;
    if (loss > best_loss) best_loss = loss;
    if (++done < window) return false;
    const bool back = rises <= 0.75 * window || (halved == 0 && best_loss <= checked_loss);
    if (back) step_size /= 2;
    halved = back ? 1 : 0;
    checked_loss = best_loss;
    window = larger(window - share(steps, 0.03), share(steps, 0.06));
    done = rises = 0;
    return back;
  }
};

/// The kernel for `ApgdState::update` in attacks/apgd.cpp.
template <class Real>
struct ApgdUpdate {
  Real* next;
  bool* bad_gradient;
  Real* previous;
  Real* best;
  Real* best_gradient;
  ApgdProgress* progress;
  const Real* point;
  const Real* gradient;
  const Real* loss;
  const Real* clean;
  const int64_t* iteration;
  int64_t width;
  int64_t steps;
  bool linf;
  double eps;
  const double* radii = nullptr;

  template <class ThreadBlock>
  C10_HOST_DEVICE void operator()(int64_t row, const ThreadBlock& threads) const {
    const int64_t at = row * width;
    const bool first = iteration[row] == 0;
    const double reach = radii ? radii[row] : eps;
    ApgdProgress state = first ? ApgdProgress::start(loss[row], reach, steps) : progress[row];
    if (first || loss[row] > state.best_loss) {
      threads.map(
          width,
          [](int64_t /*i*/, Real& kept, Real& kept_grad, Real from, Real grad) {
            kept = from;
            kept_grad = grad;
          },
          best + at, best_gradient + at, point + at, gradient + at);
    }
    const bool back = !first && state.record(loss[row], steps);
    const bool stuck =
        advance(threads, at, (back ? best : point) + at, (back ? best_gradient : gradient) + at,
                state.step_size, reach, first ? 1 : 0.75);
    threads.once([&] {
      progress[row] = state;
      bad_gradient[row] = stuck;
    });
  }

  /// `weight` goes to the gradient's step and the rest to the last move. Returns whether the
  /// gradient was bad.
  template <class ThreadBlock>
  C10_HOST_DEVICE bool advance(const ThreadBlock& threads, int64_t at, const Real* origin,
                               const Real* grads, double size, double reach, Real weight) const {
    const auto with_momentum = [weight](Real from, Real stepped, Real& before) {
      const Real moved = from + (stepped - from) * weight + (from - before) * (1 - weight);
      before = from;
      return moved;
    };
    if (linf) {
      const auto update = [&, length = Real(size), radius = Real(reach)](
                              auto& seen, int64_t /*i*/, Real& to, Real& before, Real from,
                              Real grad, Real centre) {
        const Real stepped = linf_step(from, grad, centre, length, radius);
        to = project_linf(with_momentum(from, stepped, before), centre, radius);
        seen.add(grad);
      };
      return threads
          .template reduce<GradientHealth<Real>>(width, update, next + at, previous + at, origin,
                                                 grads, clean + at)
          .is_bad();
    }
    const L2Move move(threads, width, origin, grads, clean + at, size, reach, 1e-12);
    const auto squared = threads.template reduce<Sums<double, 1>>(
        width,
        [&](auto& sum, int64_t /*i*/, Real& offset, Real& before, Real from, Real grad,
            Real centre) {
          offset = with_momentum(from, Real(move(from, grad, centre)), before) - centre;
          sum[0] += static_cast<double>(offset) * offset;
        },
        next + at, previous + at, origin, grads, clean + at);
    const double keep = squared[0] > reach * reach ? reach / ::sqrt(squared[0]) : 1;
    threads.map(
        width, [&](int64_t /*i*/, Real& to, Real centre) { to = Real(clip(centre + keep * to)); },
        next + at, clean + at);
    return move.bad_gradient;
  }
};

}  // namespace temper::kernels::bodies
