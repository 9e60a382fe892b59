#pragma once

#include <temper/nn/fused/engine.h>

namespace temper::nn::fused {

/// Forward passes on a CPU, of images that differ in a few pixels from earlier ones, as a random
/// search's do. It keeps each sample's early maps, and computes again only the pixels that a change
/// reaches. The engine's weights must stand still while it lives.
class Incremental {
 public:
  explicit Incremental(Engine& engine);

  /// Whether incremental passes save enough work on this many samples, in a fair amount of memory.
  bool pays(int64_t samples) const;

  /// The logits. `samples` says which earlier image each is likely to resemble; they are right
  /// whatever it says.
  at::Tensor forward(const at::Tensor& images, const at::Tensor& samples);

 private:
  /// A bit for each pixel, in one word for each row.
  using Mask = std::vector<uint64_t>;

  /// The images, or the nodes from `first` to `last`, which run in one call.
  struct Stage {
    size_t first;
    size_t last;
    /// Where this stage's maps begin among a sample's maps.
    int64_t offset;
    /// For a convolution: the input columns that each output column reads.
    Mask columns = {};
  };

  struct Sample {
    int64_t index = 0;
    at::Tensor maps = {};
    /// Each stage's pixels that the last pass changed, and all their values from before it.
    std::vector<std::vector<int32_t>> changed = {};
    std::vector<float> former = {};
  };

  const kernels::Extent& extent(const Stage& stage) const;
  /// The stage's pixels that depend on the changed ones of earlier nodes.
  Mask reach(const Stage& stage, const std::vector<Mask>& changed) const;
  void line_up(const at::Tensor& samples);
  /// Takes the last pass back, if this image is more like the one before it.
  void undo_if_rejected(Sample& sample, const float* image) const;
  void update(Sample& sample, const float* image) const;

  Engine& engine_;
  std::vector<Stage> stages_;
  /// The offsets of the maps by node, for the last node of each stage.
  std::vector<int64_t> offsets_;
  int64_t floats_ = 0;
  double share_saved_ = 0;
  std::vector<Sample> samples_;
};

}  // namespace temper::nn::fused
