#pragma once

#include <temper/kernels/cpu/parallel.h>
#include <temper/kernels/workspace.h>

#include <ATen/ATen.h>

#include <string_view>

namespace temper::kernels::cpu {

/// A convolution's weights as the model holds them, and whether they have changed.
class Weights {
 public:
  /// Returns whether their content differs from the last ones'. Nothing else would show that:
  /// optimizers in C++ bump no version counter.
  bool take(const at::Tensor& weight, const at::Tensor& scale) {
    weight_ = weight;
    scale_ = scale;
    auto digests = digests_of(weight);
    if (scale.defined()) std::ranges::copy(digests_of(scale), std::back_inserter(digests));
    return std::exchange(digests_, digests) != digests;
  }

  /// Each output channel times its scale.
  at::Tensor scaled() const {
    return (scale_.defined() ? weight_ * scale_.view({-1, 1, 1, 1}) : weight_).to(at::kFloat);
  }

  /// The weights with each output channel times its scale, in channels-last layout.
  at::Tensor folded(Workspace& workspace) const {
    if (!scale_.defined() && weight_.scalar_type() == at::kFloat &&
        weight_.is_contiguous(at::MemoryFormat::ChannelsLast))
      return weight_;
    auto result = workspace.take(weight_.sizes(), at::kFloat);
    return scale_.defined() ? at::mul_out(result, weight_, scale_.view({-1, 1, 1, 1}))
                            : result.copy_(weight_);
  }

 private:
  /// The strides, and a 64-bit hash for each piece of the memory.
  static std::vector<size_t> digests_of(const at::Tensor& tensor) {
    constexpr size_t kPiece = size_t{1} << 16;
    const auto dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
    const std::string_view bytes(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
    std::vector<size_t> digests(bytes.size() / kPiece + 1);
    parallel_for(std::ssize(digests), kPiece / 4, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i)
        digests[i] = std::hash<std::string_view>()(bytes.substr(i * kPiece, kPiece));
    });
    digests.insert(digests.end(), dense.strides().begin(), dense.strides().end());
    return digests;
  }

  at::Tensor weight_;
  at::Tensor scale_;
  std::vector<size_t> digests_;
};

}  // namespace temper::kernels::cpu
