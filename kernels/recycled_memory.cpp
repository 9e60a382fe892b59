#include <temper/kernels/recycled_memory.h>

#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace temper::kernels {
namespace {

/// Its blocks are the default allocator's, so either of them can free one.
class Recycler final : public c10::Allocator {
 public:
  /// It is never destroyed, since a static tensor may be freed later.
  static Recycler& instance() {
    static auto* const recycler = new Recycler;
    return *recycler;
  }

  void join() {
    const std::scoped_lock lock(mutex_);
    if (users_++ == 0 && c10::GetCPUAllocator() == &inner_) c10::SetCPUAllocator(this);
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    if (--users_ > 0) return;
    if (c10::GetCPUAllocator() == this) c10::SetCPUAllocator(&inner_);
    while (!idle_.empty()) free_oldest();
    in_use_.clear();
    held_ = needed_ = most_needed_ = 0;
  }

  c10::DataPtr allocate(size_t bytes) override {
    constexpr size_t kLarge = size_t{1} << 20;
    if (bytes < kLarge) return inner_.allocate(bytes);
    const std::scoped_lock lock(mutex_);
    if (users_ == 0) return inner_.allocate(bytes);
    void* const block = take(bytes);
    in_use_[block] = bytes;
    needed_ += bytes;
    return {block, block, give_back, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return give_back; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  struct Block {
    void* start;
    size_t bytes;
  };

  Recycler() {
    // Another thread may fork the workers of a DataLoader.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  void* take(size_t bytes) {
    if (const auto found = std::ranges::find(idle_, bytes, &Block::bytes); found != idle_.end()) {
      void* const start = found->start;
      idle_.erase(found);
      return start;
    }
    constexpr size_t kMostSpare = size_t{96} << 20;
    while (!idle_.empty() && held_ + bytes > most_needed_ + kMostSpare) free_oldest();
    void* const start = inner_.raw_allocate(bytes);
    held_ += bytes;
    most_needed_ = std::max(most_needed_, needed_ + bytes);
    return start;
  }

  static void give_back(void* start) {
    Recycler& self = instance();
    const std::scoped_lock lock(self.mutex_);
    const auto known = self.in_use_.extract(start);
    if (!known) return self.inner_.raw_deallocate(start);
    self.idle_.push_front({start, known.mapped()});
    self.needed_ -= known.mapped();
  }

  void free_oldest() {
    const auto [start, bytes] = idle_.back();
    // As a hole in the heap, its pages would stay in memory.
    const auto page = static_cast<size_t>(getpagesize());
    void* pages = start;
    size_t space = bytes;
    std::align(page, page, pages, space);
    madvise(pages, space / page * page, MADV_DONTNEED);
    inner_.raw_deallocate(start);
    held_ -= bytes;
    idle_.pop_back();
  }

  c10::Allocator& inner_ = *c10::GetDefaultCPUAllocator();
  std::mutex mutex_;
  int users_ = 0;
  std::unordered_map<void*, size_t> in_use_;
  /// The latest comes first.
  std::list<Block> idle_;
  /// The bytes of all blocks, of those in use, and the most that have been in use.
  size_t held_ = 0;
  size_t needed_ = 0;
  size_t most_needed_ = 0;
};

}  // namespace

RecycledMemory::RecycledMemory() { Recycler::instance().join(); }

RecycledMemory::~RecycledMemory() { Recycler::instance().leave(); }

}  // namespace temper::kernels
