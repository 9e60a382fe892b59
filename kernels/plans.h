#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <map>
#include <string>

/// How each convolution runs on a GPU, for the whole process. Every plan is deterministic, but two
/// plans round differently, so results repeat bit for bit only with the same choice. Without
/// timing, the choice follows from the layer, the card and the level.
namespace temper::kernels {

/// For each kind of work, the name of its plan.
using PlanNames = std::map<std::string, std::string>;

/// Batches up to this size are those of self-checks and tails, whose plans are never timed.
inline constexpr int64_t kLargestUntimedBatch = 4;

/// While this lives, work that has no named plan times the candidates, and names the fastest.
class PlanTiming {
 public:
  using Witness =
      std::function<void(const std::string& kind, const std::string& plan, double seconds)>;

  /// A `witness` is told each time.
  explicit PlanTiming(Witness witness = {});
  ~PlanTiming();
  PlanTiming(const PlanTiming&) = delete;
  PlanTiming& operator=(const PlanTiming&) = delete;

 private:
  Witness witness_;
};

/// While this lives, it decides whether work that keeps recurring has its plans timed.
class Autotune {
 public:
  explicit Autotune(bool on);
  ~Autotune();
  Autotune(const Autotune&) = delete;
  Autotune& operator=(const Autotune&) = delete;

  /// Where none lives, it is on unless libtorch has been told to be deterministic.
  static bool is_on();

 private:
  bool on_;
};

PlanNames named_plans();
/// Replaces all names.
void use_plans(PlanNames names);

/// The card, the cuDNN and the level that names are good for.
std::string plan_hardware(c10::Device device);

}  // namespace temper::kernels
