#include <temper/eval/job.h>

namespace temper::eval {

std::string Settings::attack_names() const {
  std::vector<std::string> names;
  names.reserve(attacks.size());
  for (const auto& attack : attacks) names.push_back(plain_name(attack.name));
  return join(names, ",");
}

Options Settings::all_attack_options() const {
  auto all = attack_options;
  for (const auto& [name, options, build] : attacks) {
    const auto prefix = attacks.size() > 1 ? plain_name(name) + "." : "";
    for (const auto& [key, value] : options) all[prefix + key] = value;
  }
  return all;
}

nn::Precision Settings::autocast() const {
  if (precision == Precision::bf16) return nn::Precision::bf16;
  return precision == Precision::fp16 ? nn::Precision::fp16 : nn::Precision::fp32;
}

nn::Batch Job::batch(const at::Tensor& samples) const {
  // Bytes are scaled on the CPU, because a GPU multiplies by the reciprocal, which rounds
  // otherwise.
  return {.images = data::as_floats(dataset.fetch(samples).cpu(), settings.type()).to(device),
          .labels = dataset.labels.index({samples}).to(device),
          .key = nn::DrawKey{settings.seed, 0, samples},
          .trusted = true};
}

}  // namespace temper::eval
