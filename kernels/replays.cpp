#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/kernels/replays.h>

#include <ATen/ATen.h>

namespace temper::kernels {
namespace {

Tensors cloned(Tensors tensors) {
  for (auto& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.clone();
  }
  return tensors;
}

}  // namespace

Tensors Replays::run(const std::string& name, const Tensors& inputs, const Operation& work) {
  auto key = c10::str(name, ExactFloats::convolutions_use_tf32());
  for (const auto& input : inputs)
    key += input.defined() ? c10::str(input.sizes(), input.dtype()) : "-";
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) {
    constexpr size_t kMostGraphs = 4;  // each holds the memory of one run
    if (entries_.size() == kMostGraphs) entries_.pop_back();
    entries_.push_front({key});
    return work(inputs);
  }
  entries_.splice(entries_.begin(), entries_, found);
  Entry& entry = *found;
  if (entry.replay) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined()) entry.inputs[i].copy_(inputs[i]);
    }
    entry.replay();
    return cloned(entry.outputs);
  }
  auto results = work(inputs);
  if (entry.failed) return results;
  if (const auto fault = record(entry, inputs, work, results.front()); !fault.empty()) {
    notice("launching kernels one by one, not as a CUDA Graph: " + fault);
    entry = {.key = key, .failed = true};
  }
  return results;
}

std::string Replays::record(Entry& entry, const Tensors& inputs, const Operation& work,
                            const at::Tensor& expected) {
  try {
    entry.inputs = cloned(inputs);
    entry.replay =
        capture_(expected.device(), [&entry, work] { entry.outputs = work(entry.inputs); });
    entry.replay();
  } catch (const std::exception& error) {
    return first_line_of(error);
  }
  // Loose, since one sum taken in another order can flip signs in all later steps.
  const auto error = (entry.outputs.front() - expected).norm();
  return (error <= 0.5 * (expected - inputs.front()).norm()).item<bool>() ? ""
                                                                          : "its results differ";
}

}  // namespace temper::kernels
