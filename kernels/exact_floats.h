#pragma once

#include <c10/core/Device.h>

namespace temper::kernels {

/// While it lives, float32 has all its bits: neither TF32 nor bf16 stands in for it. libtorch's
/// settings for that are the whole process's, and are put back when the last of these ends.
class ExactFloats {
 public:
  ExactFloats();
  ~ExactFloats();
  ExactFloats(const ExactFloats&) = delete;
  ExactFloats& operator=(const ExactFloats&) = delete;

  /// Whether any of these lives.
  static bool asked_for();
};

/// What libtorch's settings allow a GPU at present.
bool convolutions_allow_tf32();
bool products_allow_tf32();

/// Whether float32 work on this device may be rounded to TF32 at present.
bool uses_tf32(at::Device device);

}  // namespace temper::kernels
