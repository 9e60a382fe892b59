#pragma once

#include <temper/attacks/attack.h>

namespace temper::attacks {

enum class Version : uint8_t {
  standard,
  /// The version for randomised models.
  rand,
  /// The two APGDs of the standard version. Its figure is not AutoAttack's.
  fast,
};

/// A version's attacks in order, with the options that they have in this norm.
std::vector<AttackChoice> stages_of(Version version, const NormBall& ball);

/// The passes that gradients of a randomised model are averaged over.
inline constexpr int64_t kEotPasses = 20;

struct AutoAttackOptions {
  Version version = Version::standard;
  bool fast_path = true;
  uint64_t seed = 0;
  /// The passes that each gradient is averaged over; by default `kEotPasses` in `rand`, and else 1.
  std::optional<int64_t> eot = {};
};

/// AutoAttack (Croce and Hein, 2020; arXiv:2003.01690). Each attack gets the samples that are still
/// robust, and a sample that withstands them all comes back clean. It ignores the caller's
/// objective.
class AutoAttack : public Attack {
 public:
  using Options = AutoAttackOptions;
  explicit AutoAttack(const Threat& threat, const Options& options = {});

 private:
  kernels::StepResult search(const AttackedModel& attacked, const nn::Batch& batch,
                             const Objective& objective, kernels::RngKey rng,
                             const at::Tensor& samples) const override;

  std::vector<std::shared_ptr<const Attack>> stages_;
};

}  // namespace temper::attacks
