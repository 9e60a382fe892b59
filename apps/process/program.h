#pragma once

#include <temper/dist/join.h>
#include <temper/engine/devices.h>

#include <functional>

/// What `train-robust` and `eval-robust` do alike: devices, ranks, errors and exit codes.
namespace temper::apps {

inline constexpr int kWrongInputExitCode = 2;
inline constexpr int kMissedThresholdExitCode = 3;

/// Chooses this rank's device for the rest of the process, with cuDNN's algorithms that repeat.
at::Device take_device(engine::DeviceChoice choice);

/// One process of a program.
class Program {
 public:
  /// `arguments` start this process again.
  explicit Program(std::vector<std::string> arguments) : arguments_(std::move(arguments)) {}

  /// Runs `body`, and turns an exception into a message and an exit code, on every rank.
  /// Only rank 0 shows notices, and the other ranks' fallbacks when it gathers them.
  int run(const std::function<int()>& body);

  /// Removes `file`, and writes the exit code to it at the end, for launchers that hide the code.
  void keep_exit_code_in(const std::string& file);

  /// Starts this program again as `ranks` processes and gives their exit code, or nothing if this
  /// process is to do the work itself.
  std::optional<int> delegate(int ranks) const;

  /// Meets the other ranks. From here on, SIGTERM and Ctrl-C ask for a stop.
  std::shared_ptr<dist::Group> join(at::Device device, const dist::JoinOptions& options);

  const std::vector<std::string>& arguments() const { return arguments_; }
  dist::Group& group() const { return *group_; }

 private:
  int report(const std::string& cause, int exit_code) const;
  void write_exit_code(int exit_code) const;

  std::vector<std::string> arguments_;

  std::string exit_file_;
  std::shared_ptr<dist::Group> group_ = dist::solo();
};

}  // namespace temper::apps
