#include <temper/apps/runs/rank_records.h>
#include <temper/eval/summary.h>
#include <temper/kernels/gpu.h>
#include <temper/kernels/gpu_level.h>

namespace temper::apps {

std::string device_text(at::Device device) {
  if (device.is_cpu()) return device.str();
  return c10::str(device, " (", kernels::gpu_model(device).name, ", level ",
                  name_of(kernels::gpu_level(device)), ")");
}

io::OrderedJson gather_rank_records(at::Device device, const Fallbacks& fallbacks,
                                    dist::Group& group) {
  const auto own_fallbacks = fallbacks.texts();
  io::OrderedJson own{{"device", device.str()},
                      {"card", nullptr},
                      {"level", nullptr},
                      {"fallbacks", own_fallbacks}};
  if (!device.is_cpu()) {
    own["card"] = kernels::gpu_model(device).name;
    own["level"] = name_of(kernels::gpu_level(device));
  }
  auto records = io::OrderedJson::array();
  for (const auto& text : group.gather_text(eval::to_text(own))) {
    const auto rank = records.size();
    records.push_back(io::OrderedJson::parse(text));
    for (const std::string fallback : records.back()["fallbacks"]) {
      if (group.leads() && rank > 0 && std::ranges::count(own_fallbacks, fallback) == 0)
        notice(c10::str("rank ", rank, ": ", fallback));
    }
  }
  return records;
}

}  // namespace temper::apps
