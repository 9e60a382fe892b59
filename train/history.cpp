
#include <temper/train/history.h>

namespace temper::train {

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
