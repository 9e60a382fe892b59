#pragma once

#include <cstdint>
#include <string>

namespace temper::dist {

/// Where a launcher has put this process, and where the ranks meet.
struct Placement {
  /// "torchrun", "srun" or "--nproc"; empty if the process was started by itself.
  std::string launcher = {};
  int rank = 0;
  int size = 1;
  /// Among the ranks on this host.
  int local_rank = 0;
  std::string host = {};
  uint16_t port = 0;
  /// If the launcher does not serve the store, rank 0 does.
  bool launcher_serves_store = false;

  /// Reads torchrun's variables, which --nproc sets too, or else those of a Slurm job step.
  static Placement from_environment();
};

/// The first host of a Slurm list such as "gpu[03-05,09],login1".
std::string first_host(const std::string& list);

/// Set to mark the processes that `launch` starts.
inline constexpr const char* kLaunchedVariable = "TEMPER_LAUNCHED";

}  // namespace temper::dist
