#pragma once

#include <temper/attacks/pooled_attack.h>

namespace temper::attacks {

struct ApgdOptions {
  int64_t steps = 100;
  int64_t restarts = 1;
  /// It is off whenever `eot` is above 1: asking a randomised model often would break it by chance.
  bool stop_at_success = true;
  bool fast_path = true;
  uint64_t seed = 0;
  int64_t eot = 1;

  void visit(Fields& field);
};

/// Auto-PGD (Croce and Hein, 2020): PGD with momentum, in which each sample halves its own step
/// size whenever its loss stops rising. With the default objective this is APGD-CE.
class Apgd : public PooledAttack {
 public:
  using Options = ApgdOptions;
  explicit Apgd(const Threat& threat, const Options& options = {})
      : Apgd(threat, checked(options), nullptr, 0) {}

 protected:
  /// `fixed` replaces the caller's objective.
  Apgd(const Threat& threat, const Options& options, std::shared_ptr<const Objective> fixed,
       int64_t targets);

 private:
  void begin(Pool& pool, kernels::Stream stream) const override;
  Trial iterate(Pool& pool, const Victim& victim, const Objective& objective,
                kernels::Stream stream) const override;

  int64_t steps_;
  std::shared_ptr<const Objective> fixed_;
};

class ApgdDlr : public Apgd {
 public:
  explicit ApgdDlr(const Threat& threat, const Options& options = {})
      : Apgd(threat, checked(options), std::make_shared<Dlr>(), 0) {}
};

struct TargetedApgdOptions : ApgdOptions {
  int64_t targets = 9;

  void visit(Fields& field);
};

/// APGD-T: a run on the targeted DLR loss towards each runner-up. Any wrong class is a success.
class TargetedApgd : public Apgd {
 public:
  using Options = TargetedApgdOptions;
  explicit TargetedApgd(const Threat& threat, const Options& options = {})
      : Apgd(threat, checked(options), std::make_shared<Dlr>(), options.targets) {}
};

}  // namespace temper::attacks
