#include <temper/core/error.h>
#include <temper/io/pytorch/operations.h>

#include <regex>
#include <set>
#include <sstream>

namespace temper::io {
namespace {

// Beside these, every operation that libtorch tags as pointwise or core is allowed.
constexpr const char* kComposites = R"(
    _adaptive_avg_pool2d _native_batch_norm_legit_no_training _safe_softmax _to_copy
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa adaptive_avg_pool1d adaptive_avg_pool2d
    adaptive_max_pool2d addmm alias all amax amin arange argmax argsort avg_pool1d avg_pool2d baddbmm
    batch_norm bernoulli broadcast_tensors broadcast_to cat celu channel_shuffle chunk clamp clamp_max
    clamp_min clone concat constant_pad_nd contiguous conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d copy cosine_similarity cumsum detach diagonal div dropout einsum elu embedding
    expand expand_as eye feature_dropout fft_fft2 fft_ifft2 fft_irfft2 fft_rfft2 fill flatten flip
    floor_divide full full_like gather gelu glu grid_sampler group_norm hardsigmoid hardswish hardtanh
    im2col index index_put index_select instance_norm layer_norm leaky_relu lift_fresh_copy
    linalg_vector_norm linear linspace log_sigmoid log_softmax logsumexp masked_fill matmul max
    max_pool1d max_pool2d mean median meshgrid min mish movedim narrow new_empty new_full new_ones
    new_zeros norm one_hot ones ones_like outer pad permute pixel_shuffle pixel_unshuffle prelu
    rand_like randint randn_like reflection_pad2d relu relu6 repeat repeat_interleave replication_pad2d
    reshape reshape_as rms_norm roll rot90 rsub scaled_dot_product_attention select selu silu slice
    softmax softplus split split_with_sizes square squeeze stack std std_mean sum swapaxes sym_size t
    tensor_split threshold tile to transpose tril triu type_as unbind unflatten unfold unsqueeze
    upsample_bicubic2d upsample_bilinear2d upsample_nearest2d var var_mean view view_as
    view_as_complex view_as_real where zero zeros zeros_like

    __and_ __iand_ __ior_ __ixor_ __lshift_ __or_ __rshift_ __xor_ _conj _fft_c2c _unsafe_view
    _upsample_nearest_exact2d _weight_norm norm_except_dim adaptive_avg_pool3d adaptive_max_pool1d affine_grid_generator
    alpha_dropout aminmax angle argmin atleast_1d atleast_2d atleast_3d avg_pool3d bilinear bucketize
    cdist column_stack complex concatenate conj count_nonzero cross cummax cummin cumprod diag
    diag_embed diff dot dstack empty_like exponential fake_quantize_per_channel_affine
    fake_quantize_per_channel_affine_cachemask fake_quantize_per_tensor_affine
    fake_quantize_per_tensor_affine_cachemask feature_alpha_dropout fft_fft fft_fftfreq fft_fftn
    fft_fftshift fft_ifft fft_ifftn fft_ifftshift fft_irfft fft_irfftn fft_rfft fft_rfftfreq fft_rfftn
    fliplr flipud hardshrink hstack imag index_add index_copy index_fill inner isclose kron kthvalue
    linalg_cross linalg_eigh linalg_inv linalg_inv_ex linalg_matrix_norm linalg_norm linalg_qr
    linalg_solve linalg_svd logcumsumexp lp_pool2d mH mT masked_select matrix_H max_pool3d
    mode moveaxis msort multinomial mv nanmean nanmedian nansum native_channel_shuffle
    native_dropout nonzero normal numpy_T pairwise_distance polar quantile rand randint_like randn ravel real
    renorm replication_pad1d resolve_conj resolve_neg rrelu searchsorted softshrink sort swapdims
    take_along_dim tensordot trace unbind_copy uniform upsample_linear1d upsample_nearest1d
    upsample_trilinear3d vstack)";

/// Core operations that could reach memory which is not their arguments' own.
bool is_unbounded(const std::string& name) {
  return name == "resize" || name.ends_with("backward") || name.starts_with("_embedding_bag");
}

bool is_harmless(const std::string& name, const std::string& overload) {
  static const auto composites = [] {
    std::istringstream words(kComposites);
    return std::set<std::string>(std::istream_iterator<std::string>(words), {});
  }();
  const auto pure = c10::Dispatcher::singleton().findSchema({"aten::" + name, overload});
  return composites.contains(name) ||
         (pure && !is_unbounded(name) &&
          (pure->hasTag(at::Tag::pointwise) || pure->hasTag(at::Tag::core)));
}

double number_of(const c10::IValue& value) { return value.toScalar().toDouble(); }

}  // namespace

c10::OperatorHandle harmless_operation(const std::string& target) {
  static const std::regex form(R"(torch\.ops\.aten\.(\w+?)(_?)\.(\w+))");
  std::smatch parts;
  if (target.size() < 200 && std::regex_match(target, parts, form)) {
    const auto overload = parts[3] == "default" ? "" : parts.str(3);
    const auto found =
        c10::Dispatcher::singleton().findSchema({"aten::" + parts.str(1) + parts.str(2), overload});
    if (found && is_harmless(parts[1], overload)) return *found;
  }
  refuse(
      "its graph calls ", target,
      ", which is not among the operations that Temper runs; use TorchScript with --trust, or try "
      "program.run_decompositions() before saving, which loses straight-through gradients");
}

bool is_assertion(const std::string& target) {
  return target.starts_with("torch.ops.aten._assert") ||
         target.starts_with("torch.ops.aten.sym_constrain_range");
}

Arithmetic size_arithmetic(const std::string& target) {
  using Formula = double (*)(double, double);
  // Sizes lie far below 2^53, so doubles hold them exactly.
  static const std::map<std::string, Formula> formulas{
      {"_operator.add", [](double a, double b) { return a + b; }},
      {"_operator.sub", [](double a, double b) { return a - b; }},
      {"_operator.mul", [](double a, double b) { return a * b; }},
      {"_operator.truediv", [](double a, double b) { return a / b; }},
      {"_operator.floordiv", [](double a, double b) { return std::floor(a / b); }},
      {"_operator.mod", [](double a, double b) { return a - b * std::floor(a / b); }},
      {"_operator.pow", [](double a, double b) { return std::pow(a, b); }},
      {"_operator.neg", [](double a, double /*b*/) { return -a; }},
      {"_operator.eq", [](double a, double b) { return a == b ? 1.0 : 0.0; }},
      {"_operator.ne", [](double a, double b) { return a != b ? 1.0 : 0.0; }},
      {"_operator.le", [](double a, double b) { return a <= b ? 1.0 : 0.0; }},
      {"_operator.ge", [](double a, double b) { return a >= b ? 1.0 : 0.0; }},
      {"_operator.lt", [](double a, double b) { return a < b ? 1.0 : 0.0; }},
      {"_operator.gt", [](double a, double b) { return a > b ? 1.0 : 0.0; }},
      {"math.trunc", [](double a, double /*b*/) { return std::trunc(a); }},
      {"torch.sym_int", [](double a, double /*b*/) { return std::trunc(a); }},
      {"torch.sym_float", [](double a, double /*b*/) { return a; }},
      {"torch._sym_sqrt", [](double a, double /*b*/) { return std::sqrt(a); }},
      {"torch.sym_max", [](double a, double b) { return std::max(a, b); }},
      {"torch.sym_min", [](double a, double b) { return std::min(a, b); }}};
  const auto found = formulas.find(target);
  if (found == formulas.end()) return {};
  return [formula = found->second](const std::vector<c10::IValue>& operands) {
    const double result = formula(number_of(operands.at(0)), number_of(operands.back()));
    const bool whole = result == std::floor(result) && std::abs(result) < 0x1p53;
    return whole ? c10::IValue(static_cast<int64_t>(result)) : c10::IValue(result);
  };
}

}  // namespace temper::io
