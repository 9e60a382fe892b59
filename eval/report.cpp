#include <temper/eval/report.h>

namespace temper::eval {

Figure Figure::of(const at::Tensor& is_correct) {
  return {is_correct.sum().item<int64_t>(), is_correct.numel()};
}

std::array<double, 2> Figure::interval() const {
  constexpr double kZ = 1.959963984540054;
  const auto hits = static_cast<double>(correct);
  const auto all = static_cast<double>(samples);
  const double centre = hits + kZ * kZ / 2;
  const double reach = kZ * std::sqrt(hits * (all - hits) / all + kZ * kZ / 4);
  return {std::max(0.0, (centre - reach) / (all + kZ * kZ)),
          std::min(1.0, (centre + reach) / (all + kZ * kZ))};
}

DataSummary DataSummary::of(const data::Dataset& dataset) {
  constexpr int64_t kAtOnce = 64;
  DataSummary summary{
      dataset.origins, dataset.size(), dataset.image_sizes(), {255, 0}, dataset.class_names};
  if (const auto& rows = dataset.provenance.rows; rows.defined())
    summary.indices.assign(rows.const_data_ptr<int64_t>(),
                           rows.const_data_ptr<int64_t>() + rows.numel());
  const auto bytes = dataset.in_bytes();
  for (int64_t first = 0; first < (dataset.images->is_in_memory() ? dataset.size() : 1);
       first += kAtOnce) {
    const auto [low, high] = bytes.fetch(first, first + kAtOnce).aminmax();
    summary.range = {std::min(summary.range[0], low.item<int64_t>()),
                     std::max(summary.range[1], high.item<int64_t>())};
  }
  return summary;
}

void Report::check_whole() const {
  if (!is_partial) return;
  refuse(folder.empty() ? of.model.name() : folder.string(),
         " has only a partial figure, since it ended below its minimum; resume it without one");
}

double Report::robust_accuracy() const {
  if (corruptions) return corruptions->mean.accuracy;
  return robust.empty() ? union_of_norms.value_or(Figure()).accuracy() : robust.back().accuracy();
}

Report combined(std::vector<Report> parts, bool with_union) {
  Report whole{.of = {}, .parts = std::move(parts)};
  whole.passes = 0;
  for (const Report& part : whole.parts) {
    whole.is_partial = whole.is_partial || part.is_partial;
    whole.passes =
        whole.passes && part.passes ? std::optional(*whole.passes + *part.passes) : std::nullopt;
    for (const auto& text : part.warnings) {
      const auto named = part.of.model.name() + ": " + text;
      if (std::ranges::count(whole.warnings, named) == 0) whole.warnings.push_back(named);
    }
  }
  if (!with_union) return whole;
  const Report& first = whole.parts.at(0);
  auto robust = first.samples.robust();
  for (const Report& part : whole.parts) {
    if (part.of.data.sha256 != first.of.data.sha256 ||
        part.of.model.sha256 != first.of.model.sha256 || part.clean.samples != first.clean.samples)
      refuse(part.folder.string(), " is not of the model and the samples of ",
             first.folder.string());
    robust &= part.samples.robust();
  }
  whole.of = first.of;
  whole.clean = first.clean;
  // Epsilons and distances of different norms cannot be compared.
  whole.samples = {first.samples.labels, first.samples.clean_predictions,
                   at::zeros_like(first.samples.fails_at).masked_fill(robust, HUGE_VAL),
                   at::full_like(first.samples.distances, NAN)};
  if (whole.is_partial) whole.samples.unfinished = at::zeros_like(robust);
  for (const Report& part : whole.parts) {
    if (part.samples.unfinished.defined())
      whole.samples.unfinished |= robust & part.samples.unfinished;
  }
  whole.union_of_norms = Figure::of(robust);
  return whole;
}

}  // namespace temper::eval
