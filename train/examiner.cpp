#include <temper/attacks/pgd.h>
#include <temper/cli/progress.h>
#include <temper/dist/stop.h>
#include <temper/eval/judgement.h>
#include <temper/io/digest.h>
#include <temper/io/weights.h>
#include <temper/train/examiner.h>

#include <ATen/ATen.h>

namespace temper::train {

Examiner::Examiner(const Recipe& recipe, const Splits& splits, at::Device device,
                   std::shared_ptr<dist::Group> group)
    : recipe_(recipe), splits_(splits), device_(device), group_(std::move(group)) {
  const auto threat = recipe.threat();
  attacks::PgdOptions options{recipe.evaluation.steps, recipe.evaluation.step_size};
  if (!options.step_size && threat.eps() > 0)
    options.step_size = attacks::evaluation_step_size(threat, options.steps);
  options.stop_at_success = true;
  attack_ = std::make_unique<attacks::Pgd>(threat, options);
}

std::optional<Scores> Examiner::validate(const nn::Classifier& model) const {
  return measure("validation", model, splits_.train, splits_.holdout.held_out,
                 recipe_.parallel.buffers == dist::Buffers::local);
}

std::optional<Scores> Examiner::test(const std::string& title, const nn::ModelSpec& spec,
                                     const io::Tensors& weights) const {
  const auto& dataset = splits_.test.value();
  return measure(title, model_with(spec, weights), dataset, at::arange(dataset.size()), false);
}

eval::Json Examiner::judge(const RunFolder& folder, const nn::ModelSpec& spec,
                           const io::Tensors& weights) const {
  const auto model = model_with(spec, weights);
  const auto hash =
      group_->broadcast_text(group_->leads() ? io::sha256({io::read_file(folder.best())}) : "");
  const auto subject =
      eval::Subject::described({model, model, spec, {}, {}, hash}, {folder.best()});
  const auto& dataset = splits_.test.value();
  const eval::Samples samples{
      splits_.located, data::Split::test,
      dataset.first(recipe_.evaluation.final_limit.value_or(dataset.size()))};
  const auto settings = recipe_.final_settings();
  const auto description = eval::describe(subject, samples, settings);

  eval::Output output{folder.evaluation(), Existing::overwrite};
  if (group_->leads() && eval::holds_evaluation(output, description))
    output.existing = Existing::resume;
  return eval::judge_into(output,
                          {subject.classifier,
                           samples.dataset,
                           settings,
                           {},
                           device_,
                           at::kFloat,
                           recipe_.evaluation.batch_size},
                          description, group_);
}

std::shared_ptr<nn::Model> Examiner::model_with(const nn::ModelSpec& spec,
                                                const io::Tensors& weights) const {
  auto model = nn::make_model(spec);
  io::load_state(*model, weights, recipe_.output);
  model->to(device_);
  model->eval();
  // Where ranks keep their own statistics, the saved ones are rank 0's.
  dist::broadcast_together(*group_, model->buffers());
  return model;
}

std::optional<Scores> Examiner::measure(const std::string& title, const nn::Classifier& model,
                                        const data::Dataset& dataset, const at::Tensor& samples,
                                        bool on_each_rank) const {
  if (samples.numel() == 0) return Scores{};
  const int64_t ranks = on_each_rank ? 1 : group_->size();
  const data::Loader batches(dataset, samples,
                             {.batch_size = recipe_.evaluation.batch_size * ranks,
                              .device = device_,
                              .rank = group_->rank() % ranks,
                              .ranks = ranks});
  cli::ProgressBar bar(group_->leads(), title, 0, samples.numel());
  const auto parts =
      eval::gather(*group_, eval::score(model, *attack_, batches, [&](int64_t images) {
        bar.advance(images);
        return !dist::stop_requested();
      }));
  if (eval::total(parts).samples < samples.numel() * group_->size() / ranks) return std::nullopt;
  return on_each_rank ? parts : Scores{eval::total(parts)};
}

}  // namespace temper::train
