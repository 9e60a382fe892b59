#pragma once

namespace temper::dist {

/// The exit code of a process that stopped on request and can be resumed (EX_TEMPFAIL).
inline constexpr int kStoppedExitCode = 75;

/// From now on SIGTERM and Ctrl-C only set `stop_requested`. A second Ctrl-C ends the process.
void catch_stop_signals();

/// Whether this rank has been asked to stop. The ranks have to agree before they act on it.
bool stop_requested();

}  // namespace temper::dist
