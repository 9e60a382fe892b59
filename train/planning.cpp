#include <temper/core/notice.h>
#include <temper/io/formats/json.h>
#include <temper/train/planning.h>

namespace temper::train {

std::string StoredPlans::text() const {
  return io::Json{{"hardware", hardware}, {"names", names}}.dump();
}

StoredPlans StoredPlans::from_text(const std::string& text) {
  const auto parsed = io::Json::parse(text);
  return {parsed.at("hardware"), parsed.at("names").get<kernels::PlanNames>()};
}

StoredPlans settle_plans(const StoredPlans& stored, at::Device device, dist::Group& group,
                         Monitor& monitor, const std::function<void()>& rehearsal) {
  auto plans = stored;
  if (const auto here = kernels::plan_hardware(device); group.leads() && here != stored.hardware) {
    if (!stored.hardware.empty()) {
      notice(c10::str("this run chose its convolutions on ", stored.hardware,
                      ", and chooses again on ", here,
                      "; from here on it rounds otherwise than an unbroken run would"));
    }
    kernels::use_plans({});
    monitor.announce(
        "timing the convolutions, which can take a minute; autotune = false skips that");
    const kernels::PlanTiming timing;
    rehearsal();
    plans = {here, kernels::named_plans()};
  }
  group.wait_for_all();
  plans = StoredPlans::from_text(group.broadcast_text(plans.text()));
  kernels::use_plans(plans.names);
  return plans;
}

}  // namespace temper::train
