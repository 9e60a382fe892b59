#pragma once

#include <temper/apps/process/grid.h>

namespace temper::apps {

/// The one run of the grid that this process is for, as a task of a Slurm array or as a sweep's
/// child.
std::optional<size_t> own_run(const Grid& grid);

/// What CUDA_VISIBLE_DEVICES is for each run that goes on at a time, or "" without GPUs. A run
/// takes a GPU for each of its `ranks`. By default there are as many runs as have their own.
std::vector<std::string> device_slots(const std::vector<std::string>& gpus, size_t ranks,
                                      std::optional<size_t> jobs);

/// Starts `command` once for each run, whenever a slot is free, with its output in a log beside the
/// run's folder. Returns the exit code, after all have had their turn.
int run_sweep(const Grid& grid, std::vector<std::string> command,
              const std::vector<std::string>& slots);

}  // namespace temper::apps
