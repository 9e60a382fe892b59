#include "memory.h"
#include "simulator.h"

#include <sys/mman.h>

namespace simulated_gpu {
namespace {

/// In multiples of 512 bytes, as in libtorch's allocator.
size_t room_for(size_t bytes) { return (bytes + Arena::kRedZone + 511) / 512 * 512; }

int protection(bool open) { return open ? PROT_READ | PROT_WRITE : PROT_NONE; }

}  // namespace

// With addresses to spare, so that only the capacity decides whether a block fits.
Arena::Arena(size_t capacity, bool usually_open)
    : usage_{capacity},
      span_(4 * capacity),
      base_(static_cast<char*>(mmap(nullptr, span_, protection(usually_open),
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))),
      usually_open_(usually_open) {
  if (base_ == MAP_FAILED) abort_with("there are no addresses for its memory");
  madvise(base_, span_, MADV_HUGEPAGE);  // few pages open and shut quickly
  gaps_[0][base_] = span_;
}

char* Arena::cut_from(Gaps& gaps, size_t bytes) {
  for (const auto [address, length] : gaps) {
    if (length < bytes) continue;
    gaps.erase(address);
    if (length > bytes) gaps[address + bytes] = length - bytes;
    return address;
  }
  return nullptr;
}

void Arena::add_to(Gaps& gaps, char* address, size_t bytes) {
  if (const auto after = gaps.extract(address + bytes)) bytes += after.mapped();
  const auto added = gaps.emplace(address, bytes).first;
  if (added == gaps.begin()) return;
  auto& [before, length] = *std::prev(added);
  if (before + length != address) return;
  length += bytes;
  gaps.erase(added);
}

char* Arena::take(size_t bytes, Pool pool, bool pinned) {
  const std::scoped_lock lock(mutex_);
  const size_t room = room_for(bytes);
  char* address = pool == 0 ? nullptr : cut_from(gaps_[pool], room);
  if (!address) {
    if (room <= usage_.capacity - usage_.reserved) address = cut_from(gaps_[0], room);
    if (!address) return nullptr;
    usage_.reserved += room;
  }
  usage_.allocated += room;
  usage_.peak_allocated = std::max(usage_.peak_allocated, usage_.allocated);
  usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.reserved);
  blocks_[address] = {address, bytes, ++serials_, pool, pinned, pool == 0};
  return address;
}

void Arena::give_back(const char* address) {
  const std::scoped_lock lock(mutex_);
  const Block block = blocks_.extract(address).mapped();
  const size_t room = room_for(block.bytes);
  add_to(gaps_[block.pool], block.address, room);
  usage_.allocated -= room;
  if (block.pool == 0) usage_.reserved -= room;
}

void Arena::dissolve(Pool pool) {
  const std::scoped_lock lock(mutex_);
  for (const auto [address, length] : gaps_[pool]) {
    add_to(gaps_[0], address, length);
    usage_.reserved -= length;
  }
  gaps_.erase(pool);
  for (auto& [address, block] : blocks_) {
    if (block.pool == pool) block.pool = 0;
  }
}

std::optional<Block> Arena::block_around(const void* place) {
  if (!holds(place)) return {};
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(static_cast<const char*>(place));
  if (after == blocks_.begin()) return {};
  const Block& block = std::prev(after)->second;
  return place < block.address + block.bytes ? std::optional(block) : std::nullopt;
}

Arena::Usage Arena::usage() {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

uint64_t Arena::last_serial() {
  const std::scoped_lock lock(mutex_);
  return serials_;
}

void Arena::reverse(int change) {
  const std::scoped_lock lock(mutex_);
  const bool was_usual = reversals_ == 0;
  reversals_ += change;
  const bool is_usual = reversals_ == 0;
  if (is_usual != was_usual) mprotect(base_, span_, protection(is_usual == usually_open_));
}

}  // namespace simulated_gpu
