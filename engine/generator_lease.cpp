#include <temper/core/generators.h>
#include <temper/engine/devices.h>
#include <temper/engine/generator_lease.h>

#include <ATen/Context.h>

namespace temper::engine {
namespace {

std::recursive_mutex generators_in_use;

}  // namespace

GeneratorLease::GeneratorLease()
    : turn_(generators_in_use), restore_others_(other_generators().save()) {
  // Seeding reaches every GPU, whichever one does the work.
  for (int64_t index = -1; index < count_gpus(); ++index) {
    const auto device = index < 0 ? at::Device(at::kCPU)
                                  : at::Device(at::kCUDA, static_cast<at::DeviceIndex>(index));
    auto generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    states_.emplace_back(generator, generator.get_state());
  }
}

GeneratorLease::~GeneratorLease() {
  restore_others_();
  for (auto& [generator, state] : states_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

}  // namespace temper::engine
