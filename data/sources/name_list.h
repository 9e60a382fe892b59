#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace temper::data {

/// Millions of names in little more memory than their letters.
class NameList {
 public:
  void add(std::string_view name) {
    starts_.push_back(letters_.size());
    letters_.append(name).push_back('\0');
  }

  int64_t size() const { return std::ssize(starts_); }
  std::string_view operator[](int64_t index) const { return letters_.c_str() + starts_.at(index); }

  /// All names, each with a zero after it.
  const std::string& letters() const { return letters_; }

 private:
  std::string letters_;
  std::vector<size_t> starts_;
};

}  // namespace temper::data
