#include <temper/attacks/pgd.h>
#include <temper/defenses/fast_fgsm.h>

namespace temper::defenses {
namespace {

SharedAttack one_long_step(const Threat& threat, const FastFgsmOptions& options) {
  attacks::PgdOptions fgsm{.steps = 1,
                           .start = options.unclipped_start == true ? attacks::Start::unclipped
                                                                    : attacks::Start::uniform,
                           .batch_norm = options.batch_norm};
  if (threat.eps() > 0) fgsm.step_size = options.step * threat.eps();
  return std::make_shared<attacks::Pgd>(threat, fgsm);
}

}  // namespace

FastFgsm::FastFgsm(const SharedAttack& attack, const Options& options)
    : PgdAt(one_long_step(attack->threat(), checked(options))) {}

const bool kFastFgsmAdded =
    defenses().add<FastFgsm>("fast-fgsm", "one FGSM step from a random start (Wong et al., 2020)");

}  // namespace temper::defenses
