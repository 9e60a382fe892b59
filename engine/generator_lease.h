#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <mutex>

namespace temper::engine {

/// While it lives, this thread may seed libtorch's global generators and draw from them. They get
/// their states back afterwards. Other threads' leases wait, so that each call's draws repeat.
class GeneratorLease {
 public:
  GeneratorLease();
  ~GeneratorLease();
  GeneratorLease(const GeneratorLease&) = delete;
  GeneratorLease& operator=(const GeneratorLease&) = delete;

 private:
  std::unique_lock<std::recursive_mutex> turn_;
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace temper::engine
