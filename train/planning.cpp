#include <temper/core/notice.h>
#include <temper/core/text.h>
#include <temper/train/planning.h>

namespace temper::train {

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
  auto lines = plans.hardware;
  for (const auto& [job, plan] : plans.names) lines += c10::str("\n", job, "\n", plan);
  const auto sent = split(group.broadcast_text(lines), '\n');
  plans = {sent.front()};
  for (size_t line = 1; line < sent.size(); line += 2) plans.names[sent[line]] = sent.at(line + 1);
  kernels::use_plans(plans.names);
  return plans;
}

}  // namespace temper::train
