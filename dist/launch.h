#pragma once

#include <string>
#include <vector>

namespace temper::dist {

/// Runs `command` as `ranks` processes that meet on loopback and share out this one's threads, and
/// returns the exit code of the first to fail, or 0. None outlives this process.
int launch(int ranks, const std::vector<std::string>& command);

}  // namespace temper::dist
