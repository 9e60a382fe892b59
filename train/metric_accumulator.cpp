#include <temper/train/metric_accumulator.h>

#include <ATen/ATen.h>

#include <sstream>

namespace temper::train {

void MetricAccumulator::add(const io::Tensors& step_terms, int64_t step, int64_t steps) {
  for (const auto& [name, sum_and_count] : step_terms) {
    auto& by_step = terms[name];
    by_step = by_step.defined() ? by_step.to(sum_and_count.device())
                                : at::zeros({2, steps}, sum_and_count.options());
    by_step.select(1, step).copy_(sum_and_count);
  }
}

void MetricAccumulator::collect(dist::Group& group, bool everywhere) {
  std::string own;
  for (const auto& [name, by_step] : terms)
    own += std::to_string(by_step.size(1)) + ":" + name + '\0';
  // A term may have been logged on some ranks only.
  for (const auto& text : group.gather_text(own)) {
    std::istringstream entries(text);
    for (std::string entry; std::getline(entries, entry, '\0');)
      terms.try_emplace(entry.substr(entry.find(':') + 1),
                        at::zeros({2, std::stoll(entry)}, at::kDouble));
  }
  for (auto& [name, by_step] : terms) group.sum(by_step = by_step.cpu());
  if (!everywhere && !group.leads()) terms.clear();
}

std::map<std::string, double> MetricAccumulator::means() const {
  std::map<std::string, double> result;
  for (const auto& [name, by_step] : terms)
    result[name] = (by_step[0].sum() / by_step[1].sum()).item<double>();
  return result;
}

}  // namespace temper::train
