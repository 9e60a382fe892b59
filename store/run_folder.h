#pragma once

#include <temper/io/folder_lock.h>
#include <temper/store/numbered_folder.h>
#include <temper/train/checkpoint.h>
#include <temper/train/run.h>

namespace temper::store {

using train::Checkpoint;
using train::History;

/// A resolved recipe as a run stores it, under a heading that says so.
std::string stored_text(const train::Recipe& recipe);
/// Whether a run has written this recipe, in any format.
bool is_stored_recipe(std::string_view text);

/// The files of one run.
struct RunFolder {
  io::Path root;
  /// What this start has read, and its warnings about that, for the report.
  std::string data_read = {};

  io::Path recipe() const { return root / "recipe.toml"; }
  io::Path state() const { return root / "state.safetensors"; }
  io::Path previous_state() const { return root / "state.previous.safetensors"; }
  io::Path best() const { return root / "best.safetensors"; }
  io::Path last() const { return root / "last.safetensors"; }
  /// The last parameters and buffers of a defense that is written in Python.
  io::Path defense() const { return root / "defense.safetensors"; }
  io::Path metrics() const { return root / "metrics.jsonl"; }
  io::Path devices() const { return root / "devices.jsonl"; }
  io::Path report() const { return root / "report.html"; }
  /// Each run has its own, because a running TensorBoard would not notice a replaced file.
  io::Path events(const History& history) const;
  io::Path evaluation() const { return root / "evaluation"; }

  /// The bytes of the state to resume from; empty for a new start. Refuses to lose a run unasked.
  std::string state_to_resume(Existing existing) const;

  /// Refuses damaged bytes, and offers the state before them if that is sound.
  Checkpoint checked_state(std::string_view bytes) const;

  /// The one that it replaces becomes the previous state.
  void write_state(const Checkpoint& checkpoint) const;
  /// The metrics, TensorBoard's events and the report.
  void write_log(const train::Run& run) const;
  /// Writes this start's line of devices.jsonl after the `earlier` ones.
  void write_devices(const std::string& earlier, size_t from_epoch, const std::string& version,
                     const std::string& precision,
                     const std::vector<eval::RankRecord>& ranks) const;

  /// Removes an earlier run's results, and sets its evaluation aside.
  void clear() const;
};

}  // namespace temper::store
