#pragma once

#include <c10/core/Allocator.h>

#include <map>
#include <mutex>
#include <optional>

namespace simulated_gpu {

/// Memory that graphs keep for themselves. 0 stands for the memory outside all graphs.
using Pool = uint64_t;

struct Block {
  char* address;
  size_t bytes;
  /// No other block has had this number.
  uint64_t serial;
  Pool pool;
  bool pinned;
  /// Replays write all over a pool, so its blocks' red zones show nothing.
  bool has_red_zone;
};

/// A range of addresses that can be shut, so that touching it is a fault.
class Arena {
 public:
  struct Usage {
    size_t capacity;
    size_t allocated = 0;
    size_t peak_allocated = 0;
    /// What is allocated, and all that the pools keep.
    size_t reserved = 0;
    size_t peak_reserved = 0;
  };

  Arena(size_t capacity, bool usually_open);

  bool holds(const void* place) const { return place >= base_ && place < base_ + span_; }
  /// Null if it is full. Each block is followed by `kRedZone` bytes of its own.
  char* take(size_t bytes, Pool pool, bool pinned = false);
  void give_back(const char* address);
  /// Hands a pool's memory over to everyone.
  void dissolve(Pool pool);

  std::optional<Block> block_around(const void* place);
  Usage usage();
  uint64_t last_serial();

  static constexpr size_t kRedZone = 64;

  /// Opens an arena that is usually shut, or shuts one that is usually open, for all threads.
  class Reversed {
   public:
    explicit Reversed(Arena& arena) : arena_(arena) { arena_.reverse(1); }
    ~Reversed() { arena_.reverse(-1); }
    Reversed(const Reversed&) = delete;
    Reversed& operator=(const Reversed&) = delete;

   private:
    Arena& arena_;
  };

 private:
  /// Lengths by their first address.
  using Gaps = std::map<char*, size_t>;

  static char* cut_from(Gaps& gaps, size_t bytes);
  static void add_to(Gaps& gaps, char* address, size_t bytes);
  void reverse(int change);

  std::mutex mutex_;
  Usage usage_;
  size_t span_;
  char* base_;
  bool usually_open_;
  int reversals_ = 0;
  uint64_t serials_ = 0;
  std::map<const char*, Block> blocks_;
  std::map<Pool, Gaps> gaps_;
};

/// Shut, except while an operator or a kernel runs on that device.
Arena& device_memory(int device);
/// Of CPU tensors. It is shut while a kernel runs.
Arena& host_memory();

/// On the current device. New and freed memory reads as NaN, or -1.
c10::Allocator* device_allocator();
c10::Allocator* host_allocator();
c10::Allocator* pinned_allocator();
bool is_pinned(const void* place);

/// While it lives, this thread is a kernel, for which touching a CPU tensor is a fault. Other
/// threads that touch one wait.
class InKernel {
 public:
  InKernel();
  ~InKernel();
  InKernel(const InKernel&) = delete;
  InKernel& operator=(const InKernel&) = delete;

 private:
  Arena::Reversed shut_{host_memory()};
};

/// Has a touch of shut memory end the process with a message.
void catch_stray_accesses();

}  // namespace simulated_gpu
