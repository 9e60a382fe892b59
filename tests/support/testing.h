#pragma once

#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>
#include <c10/util/Logging.h>

#undef CHECK  // libtorch's
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace temper::test {

/// All images of a dataset.
at::Tensor pixels_of(const auto& dataset) { return dataset.fetch(0, dataset.size()); }

using Catch::Approx;

inline auto has(const std::string& part) { return Catch::Matchers::ContainsSubstring(part); }

/// The CPU, unless TEMPER_TEST_DEVICE names another.
at::Device device();

/// ‖value − truth‖ / ‖truth‖, which is NaN if either holds NaN.
double relative_error(const at::Tensor& value, const at::Tensor& truth);
double largest_difference(const at::Tensor& value, const at::Tensor& truth);

/// The largest relative error of one rounding to this type, but at least 1e-15.
double rounding(at::ScalarType type);

/// A copy with the same strides that begins `offset` elements into its memory.
at::Tensor misaligned(const at::Tensor& dense, int64_t offset);

template <class Value = double>
std::vector<Value> values(const at::Tensor& tensor) {
  const auto flat =
      tensor.detach().to(at::kCPU, c10::CppTypeToScalarType<Value>::value).contiguous();
  return {flat.template const_data_ptr<Value>(),
          flat.template const_data_ptr<Value>() + flat.numel()};
}

/// The message of the InputError that `action` throws, or "accepted".
std::string refusal(const std::function<void()>& action);

/// Collects notices while it lives.
class Notices {
 public:
  Notices()
      : previous_(set_notice_handler([this](const std::string& line) { text_ += line + "\n"; })) {}
  ~Notices() { set_notice_handler(previous_); }
  Notices(const Notices&) = delete;
  Notices& operator=(const Notices&) = delete;

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  NoticeHandler previous_;
};

}  // namespace temper::test
