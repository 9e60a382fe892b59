
#include <temper/eval/identity.h>
#include <temper/train/history.h>

namespace temper::train {

std::string Signature::unlike(const Signature& other) const {
  if (!structure.empty() && !other.structure.empty() && structure != other.structure)
    return "model";
  if (conditions != other.conditions) return {};
  if (eval::differ(logits, other.logits)) return "model";
  return eval::differ(loss, other.loss) ? "loss" : "";
}

bool History::add(const EpochRecord& record, bool by_robustness) {
  const auto merit = [&](const EpochRecord& of) {
    const auto& score = of.validation.front();
    return by_robustness ? std::pair(score.robust, score.correct)
                         : std::pair(score.correct, score.robust);
  };
  const bool best =
      best_epoch == 0 || record.validation.empty() || merit(record) > merit(epochs[best_epoch - 1]);
  epochs.push_back(record);
  if (best) best_epoch = std::ssize(epochs);
  return best;
}

}  // namespace temper::train
