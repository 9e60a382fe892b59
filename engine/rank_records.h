#pragma once

#include <temper/core/notice.h>
#include <temper/dist/group.h>
#include <temper/eval/report.h>

namespace temper::engine {

/// Without fallbacks.
eval::RankRecord record_of(at::Device device);

/// All ranks call it together. Rank 0 gives a notice of the fallbacks that only others have had.
std::vector<eval::RankRecord> gather_rank_records(at::Device device, const Fallbacks& fallbacks,
                                                  dist::Group& group);

}  // namespace temper::engine
