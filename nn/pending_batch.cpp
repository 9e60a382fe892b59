#include <temper/nn/pending_batch.h>

#include <ATen/ATen.h>

namespace temper::nn {

PendingBatch PendingBatch::of(Batch batch) {
  if (!batch.trusted || !batch.key || !kernels::uses_gpu_kernels(batch.images.device()))
    return {{batch.images}, [batch](const kernels::TensorVector& /*inputs*/) { return batch; }};
  const auto indices = batch.images.options().dtype(at::kLong);
  kernels::TensorVector inputs;
  for (auto* column : batch.columns()) {
    const auto values = std::exchange(*column, {});
    inputs.push_back(values.defined() ? values.to(indices.device()) : values);
  }
  inputs.push_back(batch.key->samples.to(indices));
  inputs.push_back(at::full({}, batch.key->epoch, indices));
  const auto make = [rest = batch](const kernels::TensorVector& given) {
    auto made = rest;
    auto next = given.begin();
    for (auto* column : made.columns()) *column = *next++;
    made.key = DrawKey{rest.key->seed, rest.key->epoch, next[0], next[1]};
    return made;
  };
  batch.key->epoch = 0;  // it is among the inputs
  return {inputs, make, batch.host_values()};
}

}  // namespace temper::nn
