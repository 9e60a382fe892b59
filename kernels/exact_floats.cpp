#include <temper/kernels/exact_floats.h>
#include <temper/kernels/gpu.h>

#include <ATen/Context.h>

#include <mutex>

namespace temper::kernels {

// libtorch keeps these settings twice, in an old form and a new one. Its getters throw if the two
// disagree, and its setters lose whether a value was only inherited. So they can be put back only
// through the members themselves, which an explicit instantiation may name although they are
// private.
auto& float32_settings();

template <auto... kMembers>
struct Float32Members {
  friend auto& float32_settings() {
    static auto settings = std::tie(at::globalContext().*kMembers...);
    return settings;
  }
};
template struct Float32Members<&at::Context::fp32_precision, &at::Context::float32_matmul_precision,
                               &at::Context::allow_tf32_cudnn, &at::Context::allow_tf32_onednn>;

namespace {

std::mutex exact_floats_mutex;
int exact_floats_alive = 0;
std::function<void()> restore_float32_settings;

template <class Value>
std::function<void()> changed(Value& setting, Value value) {
  return [&setting, was = std::exchange(setting, value)] { setting = was; };
}

bool allows_tf32(at::Float32Op kind) {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, kind) ==
         at::Float32Precision::TF32;
}

}  // namespace

ExactFloats::ExactFloats() {
  const std::scoped_lock lock(exact_floats_mutex);
  if (exact_floats_alive++ > 0) return;
  auto& [by_operation, products, cudnn, onednn] = float32_settings();
  std::vector undo{changed(products, at::Float32MatmulPrecision::HIGHEST), changed(cudnn, false),
                   changed(onednn, false)};
  for (auto& [operation, precision] : by_operation)
    undo.push_back(changed(precision, at::Float32Precision::IEEE));
  restore_float32_settings = [undo] {
    for (const auto& each : undo) each();
  };
}

ExactFloats::~ExactFloats() {
  const std::scoped_lock lock(exact_floats_mutex);
  if (--exact_floats_alive == 0) restore_float32_settings();
}

bool ExactFloats::asked_for() {
  const std::scoped_lock lock(exact_floats_mutex);
  return exact_floats_alive > 0;
}

bool convolutions_allow_tf32() { return allows_tf32(at::Float32Op::CONV); }
bool products_allow_tf32() { return allows_tf32(at::Float32Op::MATMUL); }

bool uses_tf32(at::Device device) {
  if (!device.is_cuda() || !(convolutions_allow_tf32() || products_allow_tf32())) return false;
  const int capability = gpu_model(device).capability;
  return capability >= 80 || capability == 0;
}

}  // namespace temper::kernels
