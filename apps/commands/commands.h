#pragma once

#include <temper/apps/process/program.h>
#include <temper/io/open_model.h>

/// All that `train-robust` and `eval-robust` do, for their mains and for the Python package.
namespace temper::apps {

struct Command {
  /// The program's name, and then its arguments.
  std::vector<std::string> words;
  std::ostream& out;
  /// Opens the model to evaluate, given a batch of the data. MODEL is then only its name.
  std::function<io::OpenedModel(const at::Tensor& images)> open_model = {};
  /// Where that model is, or the one that a recipe trains.
  std::optional<at::Device> device = {};
  /// Is set to where the results are.
  io::Path folder = {};
  /// Is set to a line for each threshold that an evaluation has missed.
  std::vector<std::string> misses = {};
};

/// Each returns the exit code, and throws what `Program::run` turns into one.
int train_command(Program& program, Command& command);
int evaluate_command(Program& program, Command& command);

/// A program's `main`.
int run_program(int count, char** words, int (*body)(Program&, Command&)) noexcept;

}  // namespace temper::apps
