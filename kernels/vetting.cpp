#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/kernels/vetting.h>

#include <ATen/ATen.h>

#include <map>
#include <mutex>

namespace temper::kernels {
namespace {

thread_local bool emulating_gpu = false;

Tensors copies(Tensors tensors, at::Device device) {
  for (auto& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.to(device, tensor.scalar_type(), false, /*copy=*/true);
  }
  return tensors;
}

bool agrees(const at::Tensor& value, const at::Tensor& truth) {
  if (!truth.is_floating_point()) return value.equal(truth);
  const auto wide = [](const at::Tensor& of) { return of.to(at::kDouble).nan_to_num(0, 0, 0); };
  // TF32 rounds float32 as coarsely as float16.
  const double tolerance = truth.scalar_type() == at::kBFloat16 ? 2e-2 : 3e-3;
  return ((wide(value) - wide(truth)).norm() <= tolerance * wide(truth).norm()).item<bool>();
}

/// Empty if there is none.
std::string find_fault(const Tensors& arguments, const Operation& fused, const Operation& plain) {
  const auto device = arguments.front().device();
  const auto truth = plain(copies(arguments, device));
  try {
    return std::ranges::equal(fused(copies(arguments, device)), truth, agrees)
               ? ""
               : "its results differ";
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    return first_line_of(error);
  }
}

bool passes(const std::string& piece, const Tensors& arguments, const Operation& fused,
            const Operation& plain) {
  const auto& first = arguments.front();
  if (first.is_cpu() && !emulating_gpu) return true;
  if (first.numel() == 0) return true;
  static std::recursive_mutex mutex;
  static std::map<std::tuple<std::string, at::DeviceIndex, at::ScalarType>, bool> verdicts;
  const std::scoped_lock lock(mutex);
  const std::tuple key(piece, first.device().index(), first.scalar_type());
  if (!verdicts.contains(key)) {
    const auto fault = find_fault(arguments, fused, plain);
    if (!fault.empty())
      notice(c10::str("using the plain version of ", piece, " on ", first.device(), ": ", fault));
    verdicts[key] = fault.empty();
  }
  return verdicts[key];
}

}  // namespace

Tensors vetted(const std::string& piece, const Tensors& arguments, const Operation& fused,
               const Operation& plain) {
  return passes(piece, arguments, fused, plain) ? fused(arguments) : plain(arguments);
}

Tensors vetted(const std::string& piece, const Tensors& arguments, const Operation& fused) {
  return vetted(piece, arguments, fused, [&](const Tensors& given) {
    const GpuEmulation off(false);
    return copies(fused(copies(given, at::kCPU)), given.front().device());
  });
}

GpuEmulation::GpuEmulation(bool on) : was_active_(std::exchange(emulating_gpu, on)) {}
GpuEmulation::~GpuEmulation() { emulating_gpu = was_active_; }
bool GpuEmulation::active() { return emulating_gpu; }

}  // namespace temper::kernels
