#pragma once

#include <temper/cli/outputs.h>
#include <temper/io/folder_lock.h>

namespace temper::train {

using cli::Existing;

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
