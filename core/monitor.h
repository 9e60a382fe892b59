#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

namespace temper {

/// Thrown on all ranks together, once a monitor's request to stop has been honoured.
struct Stopped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Follows a training run or an evaluation, and may stop it. This one shows nothing.
class Monitor {
 public:
  virtual ~Monitor() = default;

  /// A task on `total` images begins, or goes on after `done` of them. `later` more follow it.
  virtual void begin(const std::string& /*task*/, int64_t /*done*/, int64_t /*total*/,
                     int64_t /*later*/) {}
  /// `detail` may be empty. It may wait for a GPU, so call it only to show its text.
  virtual void advance(int64_t /*done*/, const std::function<std::string()>& /*detail*/) {}
  virtual void end() {}

  /// Lines for a log, such as what is about to run, or the figures of an epoch.
  virtual void announce(const std::string& /*text*/) {}
  virtual void warn(const std::string& /*text*/) {}
  /// `done` of a file's `total` bytes have been downloaded. `total` is 0 if it is not known.
  virtual void download(const std::string& /*file*/, int64_t /*done*/, int64_t /*total*/) {}

  /// Asked often. After false, the work stops where it can be resumed.
  virtual bool proceed() { return true; }
};

}  // namespace temper
