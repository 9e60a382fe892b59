#pragma once

namespace temper::kernels {

/// While one lives, the memory of a large CPU tensor that is freed goes to the next of its size.
/// malloc would return it to the system, and each step of an attack would page it in anew. It
/// holds at most 96 MB more than such tensors have needed at once.
class RecycledMemory {
 public:
  RecycledMemory();
  ~RecycledMemory();
  RecycledMemory(const RecycledMemory&) = delete;
  RecycledMemory& operator=(const RecycledMemory&) = delete;
};

}  // namespace temper::kernels
