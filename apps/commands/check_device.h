#pragma once

#include <temper/apps/commands/commands.h>

namespace temper::apps {

/// `train-robust --check-device`: tries each level in a process of its own, which gets `timeout`
/// seconds. `overrides` change the recipe that is tried. Returns 1 if any level fails.
int check_device(Program& program, const Options& overrides, double timeout);

}  // namespace temper::apps
