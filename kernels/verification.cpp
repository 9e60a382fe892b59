#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/kernels/graph_pool.h>
#include <temper/kernels/verification.h>

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <map>
#include <mutex>

namespace temper::kernels {
namespace {

TensorVector copies(TensorVector tensors, at::Device device) {
  for (auto& tensor : tensors) {
    if (tensor.defined()) tensor = tensor.to(device, tensor.scalar_type(), false, /*copy=*/true);
  }
  return tensors;
}

bool agrees_in_its_type(const at::Tensor& value, const at::Tensor& truth) {
  if (!value.defined() || !truth.defined()) return value.defined() == truth.defined();
  return agrees(value, truth, few_roundings(truth.scalar_type()));
}

/// Describes how `fused` differs from `plain` on these arguments; empty if they agree.
std::string find_fault(const TensorVector& arguments, const Operation& fused,
                       const Operation& plain) {
  const auto device = arguments.front().device();
  const auto truth = plain(copies(arguments, device));
  try {
    const auto found = [&] {
      const UninitialisedAsNan unwritten;
      return fused(copies(arguments, device));
    }();
    return std::ranges::equal(found, truth, agrees_in_its_type) ? "" : "its results differ";
  } catch (const std::exception& error) {
    rethrow_if_hopeless(device);
    return first_line_of(error);
  }
}

bool passes(const std::string& piece, const TensorVector& arguments, const Operation& fused,
            const Operation& plain, int checked_uses) {
  const auto& first = arguments.front();
  if (first.is_cpu()) return true;
  if (!uses_gpu_kernels(first.device())) return false;
  if (first.numel() == 0) return true;
  struct Verdict {
    int checks = 0;
    std::string fault;
  };
  static std::recursive_mutex mutex;
  static std::map<std::tuple<std::string, at::DeviceIndex, at::ScalarType>, Verdict> verdicts;
  const std::scoped_lock lock(mutex);
  auto& [checks, fault] = verdicts[{piece, first.device().index(), first.scalar_type()}];
  // A capture whose kernel has had no check fails here, as it should.
  if (fault.empty() && checks < (PooledGraph::capturing() ? 1 : checked_uses)) {
    fault = find_fault(arguments, fused, plain);
    ++checks;
    if (!fault.empty()) outdate_graphs();
  }
  if (fault.empty()) return true;
  fallback(c10::str("using the plain version of ", piece, " on ", first.device(), ": ", fault));
  return false;
}

void fill_if_uninitialised(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  const std::string_view name = call.name();
  if ((name != "aten::empty" && name != "aten::empty_strided") || call.outputs().empty()) return;
  const auto& made = call.outputs().front().toTensor();
  constexpr int kEveryOtherBit = 0x55;
  made.is_floating_point() ? made.fill_(NAN) : made.fill_(kEveryOtherBit);
}

}  // namespace

bool agrees(const at::Tensor& value, const at::Tensor& truth, double tolerance) {
  if (value.sizes() != truth.sizes()) return false;
  if (!truth.is_floating_point() || truth.numel() == 0) return value.equal(truth);
  const auto wide = truth.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  // In parts, so that the comparison needs far less memory than the work.
  constexpr int64_t kInPart = int64_t{1} << 21;
  const int64_t parts = (truth.numel() + kInPart - 1) / kInPart;
  const auto values = at::atleast_1d(value).chunk(parts);
  const auto truths = at::atleast_1d(truth).chunk(parts);
  auto all_close = at::ones({}, truth.options().dtype(at::kBool));
  for (size_t i = 0; i < truths.size(); ++i) {
    const auto given = values[i].to(wide);
    const auto wanted = truths[i].to(wide);
    const auto size = wanted.nan_to_num(0, 0, 0).abs_();
    const auto close = (given - wanted).abs_() <= tolerance * (size + size.square().mean().sqrt());
    all_close &= (close | (given == wanted) | (given.isnan() & wanted.isnan())).all();
  }
  return all_close.item<bool>();
}

double few_roundings(at::ScalarType type) {
  if (type == at::kBFloat16) return 0x1p-5;
  if (type == at::kHalf) return 0x1p-8;
  return type == at::kFloat ? 1e-4 : 1e-6;  // sums over a sample come in another order
}

UninitialisedAsNan::UninitialisedAsNan()
    : callback_(at::addThreadLocalCallback(
          at::RecordFunctionCallback(nullptr, fill_if_uninitialised).needsOutputs(true))) {}

UninitialisedAsNan::~UninitialisedAsNan() { at::removeCallback(callback_); }

TensorVector run_verified(const std::string& piece, const TensorVector& arguments,
                          const Operation& fused, const Operation& plain, int checked_uses) {
  return passes(piece, arguments, fused, plain, checked_uses) ? fused(arguments) : plain(arguments);
}

TensorVector run_verified(const std::string& piece, const TensorVector& arguments,
                          const Operation& fused) {
  return run_verified(piece, arguments, fused, [&](const TensorVector& given) {
    return copies(fused(copies(given, at::kCPU)), given.front().device());
  });
}

}  // namespace temper::kernels
