#include <temper/kernels/descent.h>
#include <temper/train/average.h>

#include <ATen/ATen.h>

namespace temper::train {

WeightAverage::WeightAverage(std::shared_ptr<nn::Model> live)
    : live_(std::move(live)), averaged_(nn::twin_of(*live_)) {
  const auto like = live_->parameters().front();
  averaged_->to(like.device());
  if (like.scalar_type() != at::kFloat) averaged_->to(like.scalar_type());
  averaged_->eval();
  update({});
}

void WeightAverage::update(const ScheduleState& now) {
  const at::NoGradGuard in_place;
  const auto averaged = averaged_->parameters();
  if (now.on_device.defined()) {
    std::vector<kernels::Descending> pairs;
    for (const auto& followed : live_->parameters())
      pairs.push_back({averaged[pairs.size()].detach(), followed.detach()});
    return kernels::descend(pairs, {kernels::Descent::average},
                            now.on_device.narrow(0, ScheduleState::kAverageDecay, 1));
  }
  const double decay = now.average_decay;
  decay == 0 ? at::_foreach_copy_(averaged, live_->parameters())
             : at::_foreach_lerp_(averaged, live_->parameters(), 1 - decay);
}

const std::shared_ptr<nn::Model>& WeightAverage::model() const {
  const auto targets = averaged_->named_buffers();
  for (const auto& buffer : live_->named_buffers()) targets[buffer.key()].copy_(buffer.value());
  // A layer may cache what it has computed from its weights until it is next put in train mode.
  averaged_->train();
  averaged_->eval();
  return averaged_;
}

io::Tensors WeightAverage::state() const {
  io::Tensors tensors;
  for (const auto& parameter : averaged_->named_parameters())
    tensors[parameter.key()] = parameter.value().detach();
  return tensors;
}

}  // namespace temper::train
