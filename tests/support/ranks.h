#pragma once

#include <temper/dist/data_parallel.h>
#include <temper/nn/batch.h>

/// For the cases tagged [.ranks], which tests/dist/launch_test.cpp runs on several processes.
/// They use CHECK rather than REQUIRE, so that a failing rank still joins every collective.
namespace temper::test {

const std::shared_ptr<dist::Group>& group();

dist::Shard own_shard(int64_t total);
nn::Batch part_of(const nn::Batch& batch, const dist::Shard& shard);

bool same_on_all_ranks(const at::Tensor& values);

}  // namespace temper::test
