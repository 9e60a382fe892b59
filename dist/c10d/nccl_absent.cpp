// Linked in place of nccl.cpp in a build without CUDA.
#include <temper/core/error.h>
#include <temper/dist/c10d/backends.h>

namespace temper::dist {

BackendPointer nccl_backend(const BackendSetting& /*setting*/) {
  refuse("this build of Temper has no NCCL; set distributed.backend = \"gloo\"");
}

}  // namespace temper::dist
