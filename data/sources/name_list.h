#pragma once

#include <ATen/ATen.h>

#include <string>
#include <vector>

namespace temper::data {

/// Millions of names in little more memory than their letters.
class NameList {
 public:
  NameList() = default;
  /// Restores a list from what `tensor()` returned.
  explicit NameList(const at::Tensor& stored)
      : letters_(static_cast<const char*>(stored.const_data_ptr()), stored.nbytes()) {
    starts_.reserve(std::ranges::count(letters_, '\0'));
    for (size_t start = 0; start < letters_.size(); start += (*this)[size() - 1].size() + 1)
      starts_.push_back(start);
  }

  void reserve(size_t names, size_t letters) {
    starts_.reserve(names);
    letters_.reserve(letters);
  }

  void add(std::string_view name) {
    starts_.push_back(letters_.size());
    letters_.append(name).push_back('\0');
  }

  void keep_first(int64_t count) {
    if (count >= size()) return;
    letters_ = letters_.substr(0, starts_[count]);
    starts_ = {starts_.begin(), starts_.begin() + count};
  }

  int64_t size() const { return std::ssize(starts_); }
  std::string_view operator[](int64_t index) const { return letters_.c_str() + starts_.at(index); }

  /// All names, each with a zero after it.
  const std::string& letters() const { return letters_; }
  at::Tensor tensor() const {
    return at::tensor(
        at::ArrayRef(reinterpret_cast<const uint8_t*>(letters_.data()), letters_.size()));
  }

 private:
  std::string letters_;
  std::vector<size_t> starts_;
};

}  // namespace temper::data
