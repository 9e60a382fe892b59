#pragma once

#include <temper/io/file.h>

#include <ATen/core/Tensor.h>

namespace caffe2::serialize {
class PyTorchStreamReader;
}

namespace temper::io {

/// A zip file that PyTorch wrote. Names leave out its one top folder.
class Archive {
 public:
  /// `bytes` must outlive this.
  Archive(std::string_view bytes, const Path& path);

  bool has(const std::string& name) const;
  std::string text(const std::string& name) const;
  at::Tensor bytes(const std::string& name) const;

 private:
  std::shared_ptr<caffe2::serialize::PyTorchStreamReader> reader_;
};

/// The tensor that these sizes and strides pick from raw `storage`. Throws if it reaches beyond.
at::Tensor tensor_in(const at::Tensor& storage, at::ScalarType type, at::IntArrayRef sizes,
                     at::IntArrayRef strides, int64_t offset);

}  // namespace temper::io
