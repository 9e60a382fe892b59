#include <temper/dist/c10d/backends.h>
#include <temper/dist/join.h>

#include <c10/util/env.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

// PyTorch 2.15 has both classes, and 2.16 only the second.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
#endif

namespace temper::dist {

bool built_with_nccl() { return true; }

BackendPointer nccl_backend(const BackendSetting& setting) {
  // Sums in the NVLink switch may differ from call to call, and a resume would not be exact.
  c10::utils::set_env("NCCL_NVLS_ENABLE", "0", /*overwrite=*/false);
  const auto options = NcclGroup::Options::create();
  options->timeout = setting.timeout;
  return c10::make_intrusive<NcclGroup>(
      c10::make_intrusive<c10d::PrefixStore>("nccl", setting.store), setting.rank, setting.size,
      options);
}

}  // namespace temper::dist
