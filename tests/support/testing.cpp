#include <temper/tests/support/testing.h>

#include <c10/util/env.h>

namespace temper::test {
namespace {

at::Tensor wide(const at::Tensor& tensor) { return tensor.detach().to(at::kCPU, at::kDouble); }

}  // namespace

at::Device device() {
  return at::empty({0}, at::Device(c10::utils::get_env("TEMPER_TEST_DEVICE").value_or("cpu")))
      .device();
}

double relative_error(const at::Tensor& value, const at::Tensor& truth) {
  REQUIRE(value.sizes().vec() == truth.sizes().vec());
  return ((wide(value) - wide(truth)).norm() / wide(truth).norm().clamp_min(1e-300)).item<double>();
}

double largest_difference(const at::Tensor& value, const at::Tensor& truth) {
  REQUIRE(value.sizes().vec() == truth.sizes().vec());
  return value.numel() == 0 ? 0 : (wide(value) - wide(truth)).abs().max().item<double>();
}

double rounding(at::ScalarType type) {
  if (type == at::kDouble) return 1e-15;
  if (type == at::kFloat) return 0x1p-24;
  return type == at::kHalf ? 0x1p-11 : 0x1p-8;
}

at::Tensor misaligned(const at::Tensor& dense, int64_t offset) {
  return at::empty({dense.numel() + offset}, dense.options())
      .as_strided(dense.sizes(), dense.strides(), offset)
      .copy_(dense);
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

}  // namespace temper::test
