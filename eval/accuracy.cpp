#include <temper/eval/accuracy.h>

#include <ATen/ATen.h>

namespace temper::eval {

Accuracy score(const nn::Classifier& model, const attacks::Attack& attack, const nn::Batch& batch) {
  if (batch.size() == 0) return {};
  const nn::FullPrecision exact(batch.images.device());
  const auto wrong = attacks::goal_met(attacks::plain_logits(model, batch.images), batch);
  const auto correct = batch.select(rows_where(~wrong));
  const int64_t broken =
      correct.size() == 0 ? 0 : attack.run(model, correct).success.sum().item<int64_t>();
  return {batch.size(), correct.size(), correct.size() - broken};
}

Accuracy score(const nn::Classifier& model, const attacks::Attack& attack,
               const data::Loader& loader, const std::function<bool(int64_t)>& proceed) {
  std::vector<Accuracy> parts;
  for (int64_t i = 0; i < loader.batches(); ++i) {
    parts.push_back(score(model, attack, loader.batch(i)));
    if (proceed && !proceed(loader.shard(i).total)) break;
  }
  return total(parts);
}

std::vector<Accuracy> gather(dist::Group& group, const Accuracy& own) {
  const auto all = group.gather(at::tensor({own.samples, own.correct, own.robust}, at::kLong));
  const auto counts = all.accessor<int64_t, 2>();
  std::vector<Accuracy> parts;
  parts.reserve(group.size());
  for (int64_t rank = 0; rank < group.size(); ++rank)
    parts.push_back({counts[rank][0], counts[rank][1], counts[rank][2]});
  return parts;
}

Accuracy total(const std::vector<Accuracy>& parts) {
  Accuracy sum;
  for (const auto& part : parts) {
    sum.samples += part.samples;
    sum.correct += part.correct;
    sum.robust += part.robust;
  }
  return sum;
}

}  // namespace temper::eval
