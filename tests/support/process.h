#pragma once

#include <temper/tests/support/files.h>

#include <functional>
#include <map>

namespace temper::test {

using Words = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

Words operator+(Words first, const Words& more);

/// The path of one of this build's programs.
std::string program(const std::string& name);

struct Outcome {
  /// Minus the signal, if one ended it.
  int exit_code;
  std::string out;
  std::string err;
};

/// A real process in a session of its own, all of which is killed when this ends.
class Process {
 public:
  Process(const Words& command, const io::Path& folder, const Environment& environment = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t id() const { return id_; }
  /// The living processes of its session, itself included, in the order that they started.
  std::vector<pid_t> family() const;

  /// Throws if the process takes longer.
  Outcome finish(double seconds = 300);

 private:
  TempFolder output_;
  pid_t id_;
};

Outcome run(const Words& command, const io::Path& folder, const Environment& environment = {});

/// Throws if `condition` does not come true in time.
void wait_until(const std::function<bool()>& condition, double seconds = 120);

}  // namespace temper::test
