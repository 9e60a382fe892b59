#pragma once

#include <temper/core/notice.h>
#include <temper/dist/group.h>
#include <temper/io/formats/json.h>

namespace temper::apps {

/// As in "cuda:0 (NVIDIA H100, level cudnn)".
std::string device_text(at::Device device);

/// For each rank: its device, its card and its level, which are null on a CPU, and its fallbacks.
/// All ranks call it together. Rank 0 gives a notice of the fallbacks that only others have had.
io::OrderedJson gather_rank_records(at::Device device, const Fallbacks& fallbacks,
                                    dist::Group& group);

}  // namespace temper::apps
