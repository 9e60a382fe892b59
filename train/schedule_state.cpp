#include <temper/train/recipe.h>
#include <temper/train/schedule_state.h>

#include <ATen/ATen.h>

namespace temper::train {

ScheduleState::ScheduleState(const Recipe& recipe, int64_t epoch, int64_t step, int64_t steps)
    : rate(recipe.schedule.factor(epoch, step, steps)),
      height(recipe.schedule.height(epoch, step, steps)),
      epoch(epoch) {
  const auto taken = static_cast<double>((epoch - 1) * steps + step + 1);
  const auto per_epoch = static_cast<double>(steps);
  if (recipe.ramp_epochs > 0) radius = std::min(1.0, taken / (recipe.ramp_epochs * per_epoch));
  // As in Wang et al. (2023), the average forgets quickly at first.
  const double since = taken - recipe.averaging.after_epochs * per_epoch;
  if (since >= 0) average_decay = std::min(recipe.averaging.decay, (1 + since) / (10 + since));
}

ScheduleState ScheduleState::sent_to(at::Device device, double loss_scale) const {
  const auto numbers = at::tensor({rate, height, radius, average_decay, loss_scale}, at::kDouble);
  ScheduleState sent = *this;
  sent.on_device = numbers.pin_memory().to(device, at::kDouble, /*non_blocking=*/true);
  return sent;
}

}  // namespace temper::train
