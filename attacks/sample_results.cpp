#include <temper/attacks/sample_results.h>

#include <ATen/ATen.h>

namespace temper::attacks {

SampleResults::SampleResults(int64_t samples, at::Tensor images, bool keeps_nearest, int64_t stages)
    : entries_(at::zeros({samples, sizeof(SampleResult) / sizeof(double)}, at::kDouble)),
      images_(images.defined() ? std::move(images) : at::empty({0})),
      steps_(at::zeros({samples}, at::kLong)),
      passes_(at::zeros({samples, stages}, at::kDouble)),
      nearest_stage_(keeps_nearest ? at::zeros({samples}, at::kLong) : at::Tensor()) {}

std::map<std::string, at::Tensor> SampleResults::tensors() const {
  std::map<std::string, at::Tensor> all{
      {"entries", entries_}, {"images", images_}, {"passes", passes_}};
  all.insert(tables_.begin(), tables_.end());
  if (nearest_stage_.defined()) all["nearest_stage"] = nearest_stage_;
  return all;
}

std::optional<size_t> SampleResults::found_by(int64_t sample) const {
  if (const SampleResult& entry = entries()[sample]; entry.broken != 0)
    return static_cast<size_t>(entry.stage);
  const int64_t stage =
      nearest_stage_.defined() ? nearest_stage_.const_data_ptr<int64_t>()[sample] : 0;
  return stage > 0 ? std::optional<size_t>(stage) : std::nullopt;
}

std::span<SampleResult> SampleResults::entries() const {
  return {static_cast<SampleResult*>(entries_.data_ptr()), static_cast<size_t>(entries_.size(0))};
}

at::Tensor SampleResults::column(double SampleResult::* member) const {
  static constexpr SampleResult kPositions{0, 1, 2, 3, 4, 5};
  return entries_.select(1, static_cast<int64_t>(kPositions.*member));
}

at::Tensor SampleResults::awaiting(size_t stage) const {
  return rows_where((column(&SampleResult::broken) == 0) &
                    (column(&SampleResult::stage) == static_cast<double>(stage)));
}

int64_t SampleResults::survivors(size_t stage) const {
  return ((column(&SampleResult::broken) == 0) |
          (column(&SampleResult::stage) > static_cast<double>(stage)))
      .sum()
      .item<int64_t>();
}

void SampleResults::record(const at::Tensor& samples, const Result& result) {
  const auto wide = [](const at::Tensor& column) { return column.to(at::kCPU, at::kDouble); };
  const auto table =
      at::stack({wide(samples), wide(result.success), wide(result.prediction),
                 wide(result.distance), wide(result.bad_gradient),
                 wide(result.passes.defined() ? result.passes : at::zeros_like(samples))},
                1);
  const auto rows = table.accessor<double, 2>();
  auto passes = passes_.accessor<double, 2>();
  ++records_;
  for (int64_t i = 0; i < rows.size(0); ++i) {
    const auto sample = static_cast<int64_t>(rows[i][0]);
    SampleResult& entry = entries()[sample];
    passes[sample][std::min(static_cast<int64_t>(entry.stage), passes.size(1) - 1)] += rows[i][5];
    if (entry.stage == 0) entry.clean_prediction = rows[i][2];
    entry.bad_gradient = std::max(entry.bad_gradient, rows[i][4]);
    bool keeps = rows[i][1] != 0;
    if (nearest_stage_.defined() && entry.stage > 0) {
      keeps = keeps && (!found_by(sample) || rows[i][3] < entry.distance);
      if (keeps) nearest_stage_[sample].fill_(entry.stage);
    } else {
      entry.broken = rows[i][1];
    }
    if (entry.broken == 0) ++entry.stage;
    if (!keeps) continue;
    entry.prediction = rows[i][2];
    entry.distance = rows[i][3];
    if (sample < images_.size(0)) images_[sample].copy_(result.adversarial[i]);
  }
  if (result.steps.defined()) steps_.index_add_(0, samples, result.steps.cpu());
}

void SampleResults::skip_to(size_t stage, const at::Tensor& samples) {
  column(&SampleResult::stage).index_fill_(0, samples, static_cast<double>(stage));
}

bool SampleResults::merge(const std::map<std::string, at::Tensor>& stored) {
  for (const auto& [name, own] : tensors()) {
    if (!stored.contains(name) || stored.at(name).sizes() != own.sizes() ||
        stored.at(name).dtype() != own.dtype())
      return false;
  }
  const auto progress = [](const at::Tensor& rows) {
    return rows.select(1, 0) + 1e9 * rows.select(1, 1);
  };
  const auto ahead = progress(stored.at("entries")) > progress(entries_);
  for (const auto& [name, own] : tensors()) {
    const auto rows = ahead.slice(0, 0, own.size(0));
    at::Tensor(own).index_put_({rows}, stored.at(name).index({rows}));
  }
  return true;
}

}  // namespace temper::attacks
