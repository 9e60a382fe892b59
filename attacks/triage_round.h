#pragma once

#include <temper/attacks/attack.h>

namespace temper::attacks {

/// How near each sample of a dataset has come to falling. Its closeness to a class is 1 less the
/// share of the clean margin over that class that was left at the worst point seen. So it is 1 at a
/// success, and does not change with the scale of the logits.
struct Closeness {
  static constexpr int64_t kClasses = 9;
  /// A row for each sample, with its closest classes first. Both are doubles on the CPU.
  at::Tensor values;
  at::Tensor classes;
};

/// Short runs of gradient steps, for the pairs of a sample and a class that earlier rounds have
/// brought close. A sample's runs advance together, so its result does not depend on the batch.
class TriageRound final : public Attack {
 public:
  enum class Aim : uint8_t { any_class, likely_classes, close_classes };
  struct Plan {
    std::string name;
    Aim aim;
    double least_closeness;
    /// A single run starts at the clean image. Several start at random corners, and every second of
    /// them has momentum.
    int64_t runs;
    int64_t steps;
    /// In epsilons. Later steps shrink along a cosine.
    double first_step;
  };
  /// The rounds in order, for a model with this many classes.
  static std::vector<Plan> plans(int64_t classes);

  /// It reads and updates `closeness`, at the indices in the batches' keys.
  TriageRound(const Threat& threat, Plan plan, std::shared_ptr<Closeness> closeness, int64_t eot);

  /// Whether each of these samples is close enough to have a run.
  at::Tensor picks(const at::Tensor& samples) const;
  void drain(const nn::Classifier& model, Queue& queue, int64_t batch_size,
             const Objective& objective) const override;
  bool transfers() const override { return false; }

 private:
  class Runs;
  bool keeps_to_threat() const override { return true; }
  kernels::StepResult search(const AttackedModel& attacked, const nn::Batch& batch,
                             const Objective& objective, kernels::RngKey rng,
                             const at::Tensor& samples) const override;

  Plan plan_;
  std::shared_ptr<Closeness> closeness_;
  /// The most runs that go through the model together.
  int64_t batch_size_ = 1;
};

}  // namespace temper::attacks
