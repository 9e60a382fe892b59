#pragma once

#include <temper/apps/process/program.h>
#include <temper/engine/train.h>

/// `train-robust` and `eval-robust`, for their mains and for the Python package.
namespace temper::apps {

using Words = std::vector<std::string>;

/// `words` are the program's name and then its arguments. Each returns the exit code, and throws
/// what `Program::run` turns into one.
int train_command(Program& program, const Words& words);
int evaluate_command(Program& program, const Words& words);

/// A program's `main`.
int run_program(int count, char** words, int (*body)(Program&, const Words&)) noexcept;

/// Joins the other ranks, and calls `work` with a context that shows progress on the terminal. Its
/// folder is the recipe's output, or else a numbered one for the recipe's `file`, if it
/// `may_create` one.
void with_run_folder(Program& program, const engine::Recipe& recipe, const io::Path& file,
                     engine::Context context, bool may_create,
                     const std::function<void(const engine::Context&)>& work);

}  // namespace temper::apps
