#include <temper/defenses/defense.h>

#include <ATen/ATen.h>

namespace temper::defenses {

void Defense::log_term(const std::string& name, const at::Tensor& values) {
  terms_[name] = values.detach().to(at::kDouble).mean();
}

at::Tensor Defense::keep_state(const std::string& name, const at::Tensor& initial) {
  const auto [kept, added] = kept_.emplace(name, Kept{initial.detach().clone(), false});
  if (!added) refuse("the defense keeps '", name, "' twice; call keep_state in prepare()");
  return kept->second.tensor;
}

at::Tensor Defense::keep_state_by_sample(const std::string& name, const at::Tensor& initial) {
  auto tensor = keep_state(name, initial);
  kept_.at(name).by_sample = true;
  return tensor;
}

Registry<Defense, SharedAttack>& defenses() {
  static Registry<Defense, SharedAttack> registry("defense");
  return registry;
}

}  // namespace temper::defenses
