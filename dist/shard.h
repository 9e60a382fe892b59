#pragma once

#include <algorithm>
#include <cstdint>

namespace temper::dist {

/// One rank's run of samples, out of `total` on all ranks.
struct Shard {
  int64_t begin = 0;
  int64_t size = 0;
  int64_t total = 0;
};

/// Shards are disjoint, cover all samples and are never padded, so sizes differ by at most one.
constexpr Shard shard(int64_t total, int64_t rank, int64_t ranks) {
  const int64_t spare = total % ranks;
  return {rank * (total / ranks) + std::min(rank, spare), total / ranks + (rank < spare ? 1 : 0),
          total};
}

}  // namespace temper::dist
