#pragma once

#include <temper/apps/config/recipe_text.h>
#include <temper/apps/runs/outputs.h>
#include <temper/eval/plan.h>
#include <temper/io/folder_lock.h>
#include <temper/train/checkpoint.h>

namespace temper::apps {

using train::Checkpoint;
using train::History;

/// The files of one run.
struct RunFolder {
  io::Path root;
  /// What this start has read, and its doubts about that, for the report.
  std::string data_read = {};

  io::Path recipe() const { return root / "recipe.toml"; }
  io::Path state() const { return root / "state.safetensors"; }
  io::Path previous_state() const { return root / "state.previous.safetensors"; }
  io::Path best() const { return root / "best.safetensors"; }
  io::Path last() const { return root / "last.safetensors"; }
  io::Path metrics() const { return root / "metrics.jsonl"; }
  io::Path devices() const { return root / "devices.jsonl"; }
  io::Path report() const { return root / "report.html"; }
  /// Each run has its own, because a running TensorBoard would not notice a replaced file.
  io::Path events(const History& history) const;
  io::Path evaluation() const { return root / "evaluation"; }

  /// The bytes of the state to resume from; empty for a new start. Refuses to lose a run unasked.
  std::string state_to_resume(Existing existing) const;

  /// Refuses damaged ones, and offers the state before them if that is sound.
  Checkpoint parse_state(std::string_view bytes) const;

  void write_recipe(const std::string& text) const;
  /// The one that it replaces becomes the previous state.
  void write_state(const Checkpoint& checkpoint) const;
  /// The metrics, TensorBoard's events and the report.
  void write_log(const Recipe& resolved, const History& history,
                 const io::OrderedJson& final_report = {}) const;

  /// Moves the evaluation to the next free name, since it may be another command's.
  void set_evaluation_aside() const;
  /// Removes an earlier run's results, and nothing else.
  void clear() const;
};

}  // namespace temper::apps
