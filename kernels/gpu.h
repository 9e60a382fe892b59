#pragma once

#include <ATen/Context.h>

#include <functional>

/// What the rest of Temper asks of CUDA. A build without it links stand-ins that say so.
namespace temper::kernels {

bool built_with_cuda();

int64_t free_gpu_memory(at::Device device);

/// Records the GPU work that `work` starts as a CUDA Graph, and returns what replays it in the
/// current stream. `work` is called twice, and must never wait for the GPU.
std::function<void()> capture_graph(at::Device device, const std::function<void()>& work);

/// Turns TF32 off while it lives, so that float32 on a GPU has all its bits. libtorch's setting for
/// convolutions is one for the whole process, and is put back when the last of these ends.
class ExactFloats {
 public:
  ExactFloats();
  ~ExactFloats();
  ExactFloats(const ExactFloats&) = delete;
  ExactFloats& operator=(const ExactFloats&) = delete;

  static bool convolutions_use_tf32();

 private:
  at::NoTF32Guard in_matrix_products_;
};

}  // namespace temper::kernels
