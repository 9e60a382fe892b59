#include <temper/attacks/autoattack.h>
#include <temper/eval/triage.h>

#include <ATen/ATen.h>

namespace temper::eval {

using attacks::SampleResult;

std::vector<attacks::AttackChoice> Triage::stages(const Threat& threat) {
  auto all = attacks::stages_of(attacks::Version::standard, threat.ball());
  std::ranges::rotate(all.begin() + 1, all.end() - 1, all.end());
  return all;
}

void Triage::keep_in(attacks::SampleResults& results) {
  constexpr int64_t kClasses = attacks::Closeness::kClasses;
  const auto table = at::zeros({std::ssize(results.entries()), 2 * kClasses + 1}, at::kDouble);
  results.add_table(c10::str("triage ", first_), table);
  *closeness_ = {table.narrow(1, 0, kClasses), table.narrow(1, kClasses, kClasses)};
  spared_ = table.select(1, -1);
}

TriageRecord Triage::run(attacks::SampleResults& results, uint64_t seed,
                         const RunStages& run_stages) const {
  const auto stage = results.column(&SampleResult::stage);
  const auto fell = [&](const at::Tensor& samples, size_t first, size_t end) {
    return ((results.column(&SampleResult::broken) != 0) & (stage >= static_cast<double>(first)) &
            (stage < static_cast<double>(end)))
        .index({samples});
  };
  const auto count = [](const at::Tensor& holds) { return holds.sum().item<int64_t>(); };
  const auto survivors = rows_where(stage >= static_cast<double>(first_));
  const auto ranked = survivors.index(
      {closeness().index({survivors}).argsort(/*stable=*/true, 0, /*descending=*/true)});
  const size_t square = first_ + 1;

  TriageRecord record;
  // A resumed evaluation may have met bad gradients in later stages, after these were over.
  const bool was_over = count(spared_ != 0) > 0;
  const auto near_misses = [&] { return ranked.slice(0, 0, record.near_misses); };
  const auto sign_of_masking = [&]() -> std::string {
    if (was_over) return {};
    if (count(results.column(&SampleResult::bad_gradient) != 0) > 0)
      return "a gradient was zero or NaN";
    const int64_t broken = count(fell(near_misses(), square, square + 1));
    return betrays_masking(broken, stage.numel()) ? "square broke many of the near misses" : "";
  };

  for (const auto& block : ranked.split(std::max<int64_t>(16, ranked.numel() / 50))) {
    if (!sign_of_masking().empty()) break;
    run_stages(first_, square + 1, block);
    record.near_misses += block.numel();
    if (count(fell(block, first_, square + 1)) == 0) break;
  }

  if (sign_of_masking().empty()) {
    const auto fallen = near_misses().index({fell(near_misses(), first_, square + 1)});
    const auto drawn =
        keyed_permutation(kernels::RngKey(seed) / kernels::Purpose::audit, stage.numel());
    const auto left = drawn.index({at::isin(drawn, survivors) & ~at::isin(drawn, fallen)});
    const auto audited = left.slice(0, 0, std::max<int64_t>(8, left.numel() / 100));
    run_stages(first_, end(), audited);
    record.audited = audited.numel();
    record.audit_successes = count(fell(audited, first_, end()));
  }

  record.fallback = record.audit_successes > 0 ? "the audit broke a sample" : sign_of_masking();
  if (!record.fallback.empty()) run_stages(first_, end(), survivors);
  for (size_t place = first_; place < end(); ++place) {
    const auto waiting = results.awaiting(place);
    spared_.index_fill_(0, waiting, 1);
    results.skip_to(end(), waiting);
  }
  return record;
}

}  // namespace temper::eval
