#pragma once

#include <temper/dist/group.h>
#include <temper/io/safetensors.h>

#include <span>

namespace temper::eval {

/// What is known of one sample. All are doubles, so that the ledger is one tensor.
struct Entry {
  /// The stage of the plan that broke it, or else the next that it has to go through.
  double stage;
  double broken;
  double clean_prediction;
  /// Of the image that broke it.
  double prediction;
  double distance;
  /// Whether a gradient was all zero or not finite.
  double stalled;

  bool awaits(size_t next) const { return broken == 0 && stage == static_cast<double>(next); }
  bool survived(size_t passed) const { return stage > static_cast<double>(passed); }
};

/// Each sample's way through a plan, and the images that broke the first few.
class Ledger {
 public:
  /// `images` is zeros, with a row for each sample whose image is to be kept.
  Ledger(int64_t samples, at::Tensor images);

  std::span<Entry> entries() const;
  const at::Tensor& images() const { return images_; }
  /// How many samples were still correct after this stage.
  int64_t survivors(size_t stage) const;

  io::Tensors tensors() const { return {{"entries", entries_}, {"images", images_}}; }
  /// Takes from a stored ledger each sample that has come further there.
  void merge(const io::Tensors& stored, const io::Path& file);

  /// Sample i belongs to rank i modulo the group's size. Gives every rank the owners' entries.
  void exchange(dist::Group& group);

 private:
  at::Tensor entries_;
  at::Tensor images_;
};

}  // namespace temper::eval
