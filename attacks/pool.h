#pragma once

#include <temper/nn/batch.h>

#include <map>
#include <string>

namespace temper::attacks {

/// Samples under attack, as named tensors with one row for each.
class Pool {
 public:
  at::Tensor& operator[](const std::string& name) { return columns_[name]; }
  const at::Tensor& operator[](const std::string& name) const { return columns_.at(name); }

  int64_t size() const { return columns_.empty() ? 0 : (*this)["images"].size(0); }
  nn::Batch batch() const;
  void set_batch(nn::Batch batch);

  /// The samples where `mask` is true.
  Pool where(const at::Tensor& mask) const;
  /// Unless one of them is empty, both must have the same columns.
  void append(const Pool& more);

 private:
  std::map<std::string, at::Tensor> columns_;
};

}  // namespace temper::attacks
