#include <temper/dist/join.h>
#include <temper/tests/support/ranks.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

const std::shared_ptr<dist::Group>& group() {
  // Gloo, because the ranks may share one GPU.
  static const auto joined = dist::join(device(), {.timeout = 120, .backend = dist::Backend::gloo});
  REQUIRE(joined->size() > 1);
  return joined;
}

dist::Shard own_shard(int64_t total) {
  return dist::shard(total, group()->rank(), group()->size());
}

nn::Batch part_of(const nn::Batch& batch, const dist::Shard& shard) {
  return batch.select(at::arange(shard.size) + shard.begin);
}

bool same_on_all_ranks(const at::Tensor& values) {
  return group()->gather(values).eq(values).all().item<bool>();
}

}  // namespace temper::test
