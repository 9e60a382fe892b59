// The one call of CUDA's driver that Temper makes.
#pragma once

#include <cuda_runtime.h>

using cuuint64_t = uint64_t;
using cuuint32_t = uint32_t;

enum : uint8_t {
  CU_TENSOR_MAP_DATA_TYPE_UINT16,
  CU_TENSOR_MAP_INTERLEAVE_NONE,
  CU_TENSOR_MAP_SWIZZLE_128B,
  CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE
};

struct CUtensorMap {
  struct Axis {
    uint64_t size;
    uint64_t bytes_apart;
    uint32_t box;
    uint32_t step;
  };

  const uint8_t* base;
  std::array<Axis, 4> axes;
};

/// With the limits that cuda.h documents.
inline int cuTensorMapEncodeTiled(CUtensorMap* map, int /*type*/, int rank, void* base,
                                  const uint64_t* sizes, const uint64_t* bytes_apart,
                                  const uint32_t* box, const uint32_t* steps, int /*interleave*/,
                                  int /*swizzle*/, int /*promotion*/, int /*fill*/) {
  bool valid = rank == 4 && reinterpret_cast<uintptr_t>(base) % 16 == 0 && 2 * box[0] == 128;
  map->base = static_cast<const uint8_t*>(base);
  for (int i = 0; i < 4; ++i) {
    map->axes[i] = {sizes[i], i == 0 ? 2 : bytes_apart[i - 1], box[i], steps[i]};
    valid &= sizes[i] - 1 < 1ULL << 32 && box[i] - 1 < 256 && steps[i] - 1 < 8;
    valid &= i == 0 || (bytes_apart[i - 1] % 16 == 0 && bytes_apart[i - 1] < 1ULL << 40);
  }
  return valid ? 0 : 1;
}
using PFN_cuTensorMapEncodeTiled_v12000 = decltype(&cuTensorMapEncodeTiled);

inline int cudaGetDriverEntryPointByVersion(const char* /*name*/, void** found, int /*version*/,
                                            int /*flags*/) {
  *found = reinterpret_cast<void*>(cuTensorMapEncodeTiled);
  return cudaSuccess;
}
