#include <temper/core/notice.h>
#include <temper/kernels/cuda/trial.h>
#include <temper/kernels/graph_pool.h>
#include <temper/kernels/plans.h>

#include <ATen/Context.h>

#include <list>
#include <mutex>

namespace temper::kernels {
namespace cuda {
namespace {

struct CheckedPlan {
  Plan plan = aten_plan();
  /// Why others were passed over.
  std::vector<std::string> faults = {};
};

struct PlanTable {
  std::recursive_mutex mutex;
  /// An entry for each `PlanTiming` and each `Autotune` that is alive.
  std::list<const PlanTiming::Witness*> timings;
  std::list<const bool*> autotunes;
  PlanNames names;
  /// Plans by device, kind of work and name; the name is empty for the untimed choice. Plans are
  /// never dropped, since a CUDA Graph may hold their kernels.
  std::map<std::tuple<c10::DeviceIndex, std::string, std::string>, CheckedPlan> ready;
};

PlanTable& plan_table() {
  static auto* const table = new PlanTable;  // cuDNN is gone before a destructor would run
  return *table;
}

/// The plans beside `aten_plan` that the GPU level allows. If `name` is not empty, only the cuDNN
/// plan of that name is built.
std::vector<Plan> candidates(const Job& job, const std::string& name = {}) {
  const auto level = gpu_level(job.maps.device());
  auto plans = channels_first_plans(job);
  const auto add = [&](std::vector<Plan> more) {
    std::ranges::move(more, std::back_inserter(plans));
  };
  if (level >= GpuLevel::hopper) add(hopper_plans(job));
  for (const bool fused : {true, false}) {
    const bool wanted =
        name.empty() || (name.starts_with("cuDNN") && name.starts_with("cuDNN fused") == fused);
    if (level >= GpuLevel::cudnn && wanted) add(cudnn_plans(job, fused, name));
  }
  return plans;
}

bool is_sound(const Plan& plan, Trial& trial, std::vector<std::string>& faults) {
  const auto fault = trial.find_fault(plan);
  if (!fault.empty())
    faults.push_back(
        c10::str("not using the plan '", plan.name, "' for ", trial.job().kind(), ": ", fault));
  return fault.empty();
}

CheckedPlan fastest_plan(const Job& job, const PlanTiming::Witness& witness) {
  Trial trial(job);
  const auto plans = candidates(trial.job());
  CheckedPlan best;
  if (plans.empty()) return best;
  const auto timed = [&](const Plan& plan) {
    const double seconds = trial.seconds(plan);
    if (witness) witness(job.kind(), plan.name, seconds);
    return seconds;
  };
  double least = timed(best.plan);
  for (const Plan& plan : plans) {
    if (!is_sound(plan, trial, best.faults)) continue;
    if (const double seconds = timed(plan); seconds < least) least = seconds, best.plan = plan;
  }
  return best;
}

CheckedPlan plan_named(const std::string& name, const Job& job) {
  CheckedPlan chosen;
  const bool on_hopper = gpu_level(job.maps.device()) >= GpuLevel::hopper;
  if (name == chosen.plan.name || (name.empty() && (!on_hopper || hopper_plans(job).empty())))
    return chosen;
  Trial trial(job);
  const auto plans = name.empty() ? hopper_plans(trial.job()) : candidates(trial.job(), name);
  const auto found = name.empty() ? plans.begin() : std::ranges::find(plans, name, &Plan::name);
  if (found != plans.end()) {
    if (is_sound(*found, trial, chosen.faults)) chosen.plan = *found;
  } else if (!name.empty()) {
    chosen.faults = {
        c10::str("there is no plan '", name, "' here, so sums round otherwise than before")};
  }
  return chosen;
}

const CheckedPlan& plan_for(const Job& job) {
  auto& table = plan_table();
  const auto kind = job.kind();
  const auto device = job.maps.device().index();
  const std::scoped_lock lock(table.mutex);
  const auto named = table.names.find(kind);
  if (named == table.names.end() && !table.timings.empty() &&
      job.maps.size(0) > kLargestUntimedBatch && !PooledGraph::capturing()) {
    const auto fastest = fastest_plan(job, *table.timings.back());
    table.names[kind] = fastest.plan.name;
    outdate_graphs();
    return table.ready.try_emplace({device, kind, fastest.plan.name}, fastest).first->second;
  }
  const std::tuple key(device, kind, named == table.names.end() ? "" : named->second);
  if (const auto found = table.ready.find(key); found != table.ready.end()) return found->second;
  return table.ready.emplace(key, plan_named(std::get<2>(key), job)).first->second;
}

}  // namespace

EpilogueResults run(const Job& job) {
  const auto& [plan, faults] = plan_for(job);
  std::ranges::for_each(faults, fallback);
  return plan.run(job);
}

}  // namespace cuda

PlanTiming::PlanTiming(Witness witness) : witness_(std::move(witness)) {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  cuda::plan_table().timings.push_back(&witness_);
}

PlanTiming::~PlanTiming() {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  cuda::plan_table().timings.remove(&witness_);
}

Autotune::Autotune(bool on) : on_(on) {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  cuda::plan_table().autotunes.push_back(&on_);
}

Autotune::~Autotune() {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  cuda::plan_table().autotunes.remove(&on_);
}

bool Autotune::is_on() {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  if (!cuda::plan_table().autotunes.empty()) return *cuda::plan_table().autotunes.back();
  return !at::globalContext().deterministicCuDNN() &&
         !at::globalContext().deterministicAlgorithms();
}

PlanNames named_plans() {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  return cuda::plan_table().names;
}

void use_plans(PlanNames names) {
  const std::scoped_lock lock(cuda::plan_table().mutex);
  if (names != cuda::plan_table().names) outdate_graphs();
  cuda::plan_table().names = std::move(names);
}

std::string plan_hardware(c10::Device device) {
  const auto level = gpu_level(device);
  const auto card = c10::str(gpu_model(device).name, " with cuDNN ", cuda::cudnn_version());
  return level == GpuLevel::cudnn ? card : c10::str(card, " at the level ", name_of(level));
}

}  // namespace temper::kernels
