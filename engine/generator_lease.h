#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <functional>
#include <mutex>

namespace temper::engine {

/// While it lives, this thread may seed the global generators and draw from them. They get
/// their states back afterwards. Other threads' leases wait, so that each call's draws repeat.
class GeneratorLease {
 public:
  GeneratorLease();
  ~GeneratorLease();
  GeneratorLease(const GeneratorLease&) = delete;
  GeneratorLease& operator=(const GeneratorLease&) = delete;

 private:
  std::unique_lock<std::recursive_mutex> turn_;
  std::function<void()> restore_others_;
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace temper::engine
