#include <temper/engine/rank_records.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/gpu_level.h>
#include <temper/store/report_reader.h>

namespace temper::engine {

eval::RankRecord record_of(at::Device device) {
  if (device.is_cpu()) return {device.str()};
  return {device.str(), kernels::gpu_model(device).name, name_of(kernels::gpu_level(device))};
}

std::vector<eval::RankRecord> gather_rank_records(at::Device device, const Fallbacks& fallbacks,
                                                  dist::Group& group) {
  auto own_fallbacks = fallbacks.texts();
  if (const auto wanted = kernels::requested_gpu_level();
      !device.is_cpu() && kernels::gpu_level(device) < wanted)
    own_fallbacks.push_back(c10::str("the level ", name_of(wanted), " is not available"));
  auto own = record_of(device);
  own.fallbacks = own_fallbacks;
  std::vector<eval::RankRecord> records;
  for (const auto& text : group.gather_text(report::to_text(report::as_json(own)))) {
    const auto rank = records.size();
    records.push_back(store::rank_in(report::Json::parse(text)));
    for (const auto& fallback : records.back().fallbacks) {
      if (group.leads() && rank > 0 && std::ranges::count(own_fallbacks, fallback) == 0)
        notice(c10::str("rank ", rank, ": ", fallback));
    }
  }
  return records;
}

}  // namespace temper::engine
