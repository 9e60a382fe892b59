#include <temper/attacks/fgsm.h>
#include <temper/defenses/fast_fgsm.h>

namespace temper::defenses {
namespace {

SharedAttack one_long_step(const Threat& threat, const FastFgsmOptions& options) {
  attacks::FgsmOptions fgsm{.random_start = true, .batch_norm = options.batch_norm};
  if (threat.eps() > 0) fgsm.step_size = options.step * threat.eps();
  return std::make_shared<attacks::Fgsm>(threat, fgsm);
}

}  // namespace

FastFgsm::FastFgsm(const SharedAttack& attack, const Options& options)
    : PgdAt(one_long_step(attack->threat(), checked(options))) {}

const bool kFastFgsmAdded =
    defenses().add<FastFgsm>("fast-fgsm", "one FGSM step from a random start (Wong et al., 2020)");

}  // namespace temper::defenses
