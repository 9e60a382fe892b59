#include <temper/data/sources/corruptions.h>
#include <temper/eval/corruptions.h>
#include <temper/eval/summary.h>

#include <ATen/ATen.h>

namespace temper::eval {
namespace {

io::OrderedJson mean_and_severities(const std::string& name, const at::Tensor& by_severity) {
  io::OrderedJson row{{"name", name}, {"accuracy", by_severity.mean().item<double>()}};
  for (const auto& share : by_severity.unbind()) row["by_severity"].push_back(share.item<double>());
  return row;
}

/// The 75 copies of an image are not independent, so each image counts once, with its mean.
std::array<double, 2> interval_over_images(const at::Tensor& means) {
  if (means.numel() < 2) return {0, 1};
  const auto mean = means.mean().item<double>();
  const double reach = 1.96 * means.std().item<double>() / std::sqrt(means.numel());
  return {std::max(0.0, mean - reach), std::min(1.0, mean + reach)};
}

}  // namespace

io::OrderedJson summarise_corruptions(const Evaluation& evaluation) {
  const auto correct = (1 - evaluation.results().column(&SampleResult::broken))
                           .view({data::kCorruptions.size(), data::kSeverities, -1});
  auto rows = io::OrderedJson::array();
  for (int64_t i = 0; const char* name : data::kCorruptions)
    rows.push_back(mean_and_severities(name, correct[i++].mean(1)));
  auto mean = mean_and_severities("mean", correct.mean(at::IntArrayRef{0, 2}));
  mean["interval"] = interval_over_images(correct.mean(at::IntArrayRef{0, 1}));
  return {{"format", kReportFormat},
          {"samples", correct.numel()},
          {"samples_in_cell", correct.size(2)},
          {"clean_accuracy", nullptr},
          {"robust_accuracy", mean["accuracy"]},
          {"attack", "common corruptions"},
          {"draws", evaluation.plan().draws},
          {"precision", precisions(evaluation)},
          {"warnings", evaluation.warnings()},
          {"mean", mean},
          {"corruptions", rows}};
}

}  // namespace temper::eval
