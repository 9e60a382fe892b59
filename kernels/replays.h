#pragma once

#include <temper/kernels/gpu.h>
#include <temper/kernels/vetting.h>

#include <list>

namespace temper::kernels {

/// Runs recurring work as CUDA Graphs. For one thread at a time.
class Replays {
 public:
  using Capture = std::function<std::function<void()>(at::Device, const std::function<void()>&)>;

  explicit Replays(Capture capture = capture_graph) : capture_(std::move(capture)) {}

  /// The result of `work(inputs)`, whose first is a changed copy of the first input. The work is
  /// captured when `name` comes with these shapes for the second time, and replayed from then on.
  /// So `name` must tell all that it does, and whatever else it reads must keep its address.
  Tensors run(const std::string& name, const Tensors& inputs, const Operation& work);

 private:
  struct Entry {
    std::string key;
    Tensors inputs = {};
    Tensors outputs = {};
    std::function<void()> replay = {};
    bool failed = false;
  };

  /// Returns why it cannot be used; empty if it can.
  std::string record(Entry& entry, const Tensors& inputs, const Operation& work,
                     const at::Tensor& expected);

  Capture capture_;
  std::list<Entry> entries_;  // the last used first
};

}  // namespace temper::kernels
