#include <temper/train/validator.h>

#include <ATen/ATen.h>

namespace temper::train {

Validator::Validator(const Recipe& recipe, const Splits& splits, at::Device device,
                     std::shared_ptr<dist::Group> group)
    : recipe_(recipe),
      splits_(splits),
      device_(device),
      group_(std::move(group)),
      attack_(recipe.validating_stage().attack) {}

std::optional<Scores> Validator::validate(const nn::Classifier& model, Monitor& monitor) const {
  return measure("validation", model, splits_.train, splits_.holdout.held_out,
                 recipe_.parallel.buffers == dist::Buffers::local, monitor);
}

std::optional<Scores> Validator::test(const std::string& title, const nn::Classifier& model,
                                      Monitor& monitor) const {
  const auto& dataset = splits_.test.value();
  return measure(title, model, dataset, at::arange(dataset.size()), false, monitor);
}

std::optional<Scores> Validator::measure(const std::string& title, const nn::Classifier& model,
                                         const data::Dataset& dataset, const at::Tensor& samples,
                                         bool on_each_rank, Monitor& monitor) const {
  if (samples.numel() == 0) return Scores{};
  const int64_t ranks = on_each_rank ? 1 : group_->size();
  const auto own = samples.slice(0, group_->rank() % ranks, samples.numel(), ranks);
  const eval::Job job{.model = model,
                      .dataset = dataset,
                      .device = device_,
                      .batch_size = recipe_.evaluation.batch_size};
  monitor.begin(title, 0, own.numel(), 0);
  const auto parts = eval::gather(*group_, eval::score(job, *attack_, own, monitor));
  monitor.end();
  if (eval::total(parts).samples < samples.numel() * group_->size() / ranks) return std::nullopt;
  return on_each_rank ? parts : Scores{eval::total(parts)};
}

}  // namespace temper::train
