#pragma once

#include <temper/attacks/attack.h>

/// The smoothed classifier gives the class that a model most often gives under Gaussian noise.
namespace temper::attacks {

/// The images under the draws of noise from `first` on, one draw after the other. Each depends on
/// the key, the sample and its number alone. Nothing is clipped.
at::Tensor noisy_copies(const at::Tensor& images, double sigma, const nn::DrawKey& key,
                        int64_t copies, int64_t first = 0);

struct SmoothedPgdOptions {
  int64_t steps = 20;
  std::optional<double> step_size = {};
  int64_t copies = 32;
  bool redraws = true;

  void visit(Fields& field);
};

/// PGD on minus the logarithm of the mean softmax under noise (Salman et al., 2019;
/// arXiv:1906.04584). The verdicts of `run` are the base model's, so take a vote on its images.
class SmoothedPgd final : public Attack {
 public:
  SmoothedPgd(const Threat& threat, double sigma, const SmoothedPgdOptions& options = {});

  const SmoothedPgdOptions& options() const { return options_; }
  bool capturable() const override { return threat().ball().capturable(); }

 private:
  kernels::StepResult search(const AttackedModel& attacked, const nn::Batch& batch,
                             const Objective& objective, kernels::RngKey rng,
                             const at::Tensor& samples) const override;
  bool keeps_to_threat() const override { return true; }

  double sigma_;
  SmoothedPgdOptions options_;
};

}  // namespace temper::attacks
