#include <temper/core/generators.h>

#include <ATen/Context.h>

namespace temper {

OtherGenerators& other_generators() {
  static OtherGenerators generators;
  return generators;
}

void seed_generators(uint64_t seed) {
  at::manual_seed(seed);
  other_generators().seed(seed);
}

}  // namespace temper
