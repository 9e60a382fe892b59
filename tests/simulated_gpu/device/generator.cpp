#include "streams.h"

#include <ATen/CPUGeneratorImpl.h>

namespace simulated_gpu {
namespace {

/// It gives another sequence than the CPU's for the same seed, as a GPU's does.
struct Generator final : c10::GeneratorImpl {
  explicit Generator(c10::DeviceIndex device)
      : GeneratorImpl({c10::kCUDA, device}, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  void set_current_seed(uint64_t seed) override {
    refuse_in_capture("seeding");
    draws.set_current_seed(~seed);
  }
  uint64_t current_seed() const override { return ~draws.current_seed(); }
  uint64_t seed() override { return ~draws.seed(); }
  void set_offset(uint64_t /*offset*/) override {}
  uint64_t get_offset() const override { return 0; }

  void set_state(const c10::TensorImpl& state) override {
    refuse_in_capture("setting the generator's state");
    draws.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    refuse_in_capture("reading the generator's state");
    return draws.unsafeGetGeneratorImpl()->get_state();
  }

  GeneratorImpl* clone_impl() const override {
    auto* copy = new Generator(device().index());
    copy->draws = draws.clone();
    return copy;
  }

  at::Generator draws = at::detail::createCPUGenerator(1);
};

}  // namespace

at::Generator new_generator(c10::DeviceIndex device) {
  return at::make_generator<Generator>(device < 0 ? current_device() : device);
}

const at::Generator& default_generator(c10::DeviceIndex device) {
  static const auto* const all = new at::Generator[kDevices]{new_generator(0), new_generator(1)};
  return all[device < 0 ? current_device() : device];
}

at::Generator draws_of(const at::Generator& generator) { return generator.get<Generator>()->draws; }

}  // namespace simulated_gpu

extern "C" void simulated_gpu_seed(uint64_t seed) {
  for (c10::DeviceIndex device = 0; device < simulated_gpu::kDevices; ++device)
    at::Generator(simulated_gpu::default_generator(device)).set_current_seed(seed);
}
