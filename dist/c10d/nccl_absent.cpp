// Linked in place of nccl.cpp in a build without CUDA.
#include <temper/core/error.h>
#include <temper/dist/c10d/backends.h>
#include <temper/dist/join.h>

namespace temper::dist {

bool built_with_nccl() { return false; }

BackendPointer nccl_backend(const BackendSetting& /*setting*/) {
  refuse("this build of Temper has no NCCL");
}

}  // namespace temper::dist
