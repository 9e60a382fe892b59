#include <temper/train/alarms.h>

#include <fmt/format.h>

namespace temper::train {
namespace {

constexpr int64_t kPatience = 5;

/// Whether robust accuracy has fallen by `least`, and by more than so few images do by chance.
bool has_fallen(const eval::Accuracy& from, const eval::Accuracy& to, double least, double errors) {
  const double mean = (from.robust_share() + to.robust_share()) / 2;
  const double error = std::sqrt(mean * (1 - mean) / static_cast<double>(to.samples));
  return from.robust_share() - to.robust_share() >= std::max(least, errors * error);
}

/// The accuracy that the model would have if validation's attack were no stronger than training's.
/// exp(-loss) is a mean of the label's probability, and the clean accuracy caps what is learnt by
/// rote.
double promised_accuracy(const EpochRecord& record) {
  return std::min(std::exp(-record.train_loss), record.validation.front().clean_share());
}

}  // namespace

std::vector<Alarm> alarms_in(const History& history, const Recipe& recipe) {
  std::vector<Alarm> alarms;
  if (!recipe.defense.is_open && !recipe.build_defense()->seeks_robustness()) return alarms;
  History so_far;
  int64_t epochs_below = 0;
  bool collapsed = false;
  for (const EpochRecord& record : history.epochs) {
    if (record.validation.empty()) continue;
    so_far.add(record, /*by_robustness=*/true);
    const EpochRecord& best = so_far.epochs[so_far.best_epoch - 1];
    const auto& [peak, now] = std::tie(best.validation.front(), record.validation.front());
    const auto epoch = std::ssize(so_far.epochs);
    const auto raise = [&](Alarm::Kind kind, const char* name, const std::string& course) {
      alarms.push_back(
          {kind, epoch,
           fmt::format("{} in epoch {}: robust accuracy {}, from {:.2f}% to {:.2f}%; the best "
                       "weights are those of epoch {}",
                       name, epoch, course, 100 * peak.robust_share(), 100 * now.robust_share(),
                       so_far.best_epoch)});
    };

    const bool fell = 2 * now.robust < peak.robust && has_fallen(peak, now, 0.1, 4);
    // A Python defense's loss may mean anything, and a ramp trains at a smaller radius.
    const double promised = promised_accuracy(record);
    const bool never_rose = !recipe.defense.is_open &&
                            static_cast<double>(epoch) > recipe.ramp_epochs && promised >= 0.4 &&
                            now.samples >= 100 && 10 * peak.robust_share() < promised;
    const bool was_collapsed = std::exchange(collapsed, fell || never_rose);
    if (fell && !was_collapsed) {
      const bool clean_too = 2 * now.correct < peak.correct;
      raise(Alarm::Kind::catastrophic_overfitting,
            clean_too ? "a collapse" : "catastrophic overfitting",
            clean_too ? "fell along with clean accuracy" : "fell");
    } else if (never_rose && !was_collapsed) {
      alarms.push_back(
          {Alarm::Kind::catastrophic_overfitting, epoch,
           fmt::format("catastrophic overfitting in epoch {}: robust accuracy has never passed "
                       "{:.2f}%, although a loss of {:.2f} shows that training's own attack fails",
                       epoch, 100 * peak.robust_share(), record.train_loss)});
    }
    const bool below =
        !collapsed && has_fallen(peak, now, 0.03, 2) && record.train_loss < best.train_loss;
    epochs_below = below ? epochs_below + 1 : 0;
    if (epochs_below == kPatience)
      raise(Alarm::Kind::robust_overfitting, "robust overfitting",
            fmt::format("has been down for {} epochs although the loss is lower", kPatience));
  }
  return alarms;
}

std::string constant_model_warning(const History& history) {
  if (history.best_epoch == 0) return {};
  const auto& scores = history.best_test.empty() ? history.epochs[history.best_epoch - 1].validation
                                                 : history.best_test;
  if (scores.empty() || !scores.front().constant) return {};
  return "the best weights give the same class for every image, so their accuracies are only that "
         "class's "
         "share of the data; try a smaller threat.eps, threat.ramp_epochs, or balanced classes";
}

bool training_is_over(const History& history, const Recipe& recipe) {
  const auto epochs = std::ssize(history.epochs);
  return epochs >= recipe.schedule.epochs ||
         std::ranges::any_of(alarms_in(history, recipe), [&](const Alarm& alarm) {
           return alarm.epoch == epochs && alarm.stops(recipe.stop);
         });
}

}  // namespace temper::train
