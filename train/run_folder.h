#pragma once

#include <temper/io/folder_lock.h>

namespace temper::train {

/// What to do about a run that is there already.
enum class Existing : uint8_t { refuse, resume, overwrite };

/// The folder for a recipe without `output`: runs/NAME, or else runs/NAME-2 and so on. To resume or
/// overwrite, it is the last of those that exists.
io::Path default_output(const std::string& name, Existing existing);

/// The files of one run.
struct RunFolder {
  io::Path root;

  io::Path recipe() const { return root / "recipe.toml"; }
  io::Path state() const { return root / "state.safetensors"; }
  io::Path best() const { return root / "best.safetensors"; }
  io::Path last() const { return root / "last.safetensors"; }
  io::Path metrics() const { return root / "metrics.jsonl"; }
  io::Path report() const { return root / "report.html"; }

  /// The bytes of the state to resume from; empty for a new start. Refuses to lose a run unasked.
  std::string state_to_resume(Existing existing) const;

  void write_recipe(const std::string& text) const;

  /// Removes an earlier run's results, and nothing else.
  void clear() const;
};

}  // namespace temper::train
