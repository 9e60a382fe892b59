#include <temper/dist/c10d/backends.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace temper::dist {

BackendPointer nccl_backend(const BackendSetting& setting) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = setting.timeout;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(
      c10::make_intrusive<c10d::PrefixStore>("nccl", setting.store), setting.rank, setting.size,
      options);
}

}  // namespace temper::dist
