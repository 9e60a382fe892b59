#pragma once

#include <string>
#include <vector>

namespace temper::dist {

/// Starts `command` as a process that does not outlive this one. With a `log`, its output is added
/// to that file.
int start_process(const std::vector<std::string>& command, const std::string& log = {});

/// Runs `command` as `ranks` processes that meet on loopback and share out this one's threads, and
/// returns the exit code of the first to fail, or 0. None outlives this process.
int launch(int ranks, const std::vector<std::string>& command);

}  // namespace temper::dist
