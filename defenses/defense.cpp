#include <temper/defenses/defense.h>

namespace temper::defenses {

Registry<Defense, SharedAttack>& defenses() {
  static Registry<Defense, SharedAttack> registry("defense");
  return registry;
}

}  // namespace temper::defenses
