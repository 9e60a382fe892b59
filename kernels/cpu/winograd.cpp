#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/products.h>
#include <temper/kernels/cpu/vector_pointwise.h>
#include <temper/kernels/cpu/weights.h>
#include <temper/kernels/cpu/winograd.h>

#include <ATen/Parallel.h>
#include <ATen/ceil_div.h>

#include <map>
#include <mutex>

namespace temper::kernels::cpu {
namespace {

/// The convolution in one direction. The backward pass has the kernel turned and the channels
/// swapped.
class Direction {
 public:
  Direction(const ConvolutionShape& shape, bool backward, bool bf16, Workspace& workspace)
      : tiling_{shape.input[1], shape.input[2]},
        inputs_(backward ? shape.output[0] : shape.input[0]),
        outputs_(backward ? shape.input[0] : shape.output[0]),
        backward_(backward),
        bf16_(bf16),
        own_gemm_(!bf16 && (is_narrow(shape) || !cpu_has(dnnl::cpu_isa::avx512_core))),
        workspace_(workspace) {}

  void outdate() { current_ = false; }

  at::Tensor run(const Weights& weights, const at::Tensor& from, const VectorPointwise& layer,
                 const at::Tensor& added, const at::Tensor& local_grad) {
    const int64_t tiles = tiling_.tiles(from.size(0));
    const auto [workers, rounds] = share_out(tiles);
    int64_t chunk = (tiles + workers * rounds - 1) / (workers * rounds);
    if (own_gemm_) chunk = at::round_up<int64_t>(chunk, kProductRows);

    std::unique_lock lock(mutex_);
    if (!std::exchange(current_, true)) pack(weights.folded(workspace_));
    const Product* planned = own_gemm_ ? nullptr : &product(chunk);
    lock.unlock();

    auto to = workspace_.take({from.size(0), outputs_, from.size(2), from.size(3)}, at::kFloat);
    const auto ending = layer.span(to, added, local_grad);
    const int64_t input_stride = Tiling::matrix_stride(chunk, inputs_);
    const int64_t output_stride = Tiling::matrix_stride(chunk, outputs_);
    const int64_t positions = tiling_.positions();
    const auto buffers = workspace_.take({workers, positions * (input_stride + output_stride) +
                                                       (planned ? planned->scratch_floats() : 0)},
                                         at::kFloat);

    parallel_for(
        workers, tiles * positions * inputs_,
        [&, each = rounds * chunk](int64_t first_worker, int64_t end_worker) {
          float* spread = buffers.mutable_data_ptr<float>() + first_worker * buffers.size(1);
          float* products = spread + positions * input_stride;
          for (int64_t first = first_worker * each; first < std::min(tiles, end_worker * each);
               first += chunk) {
            // oneDNN's plan is for whole chunks. So a last one that is short overlaps the one
            // before, and only its new tiles are written.
            const int64_t end = std::min(first + chunk, tiles);
            const int64_t start = planned ? end - chunk : first;
            tiling_.in_parallel(start, end, spread, inputs_, input_stride, bf16_,
                                [&](const TileSpan& span) {
                                  transform_inputs(span, from.const_data_ptr<float>());
                                });
            multiply_positions(planned, spread, products, end - start, chunk);
            tiling_.in_parallel(
                first, end, products + (first - start) * outputs_, outputs_, output_stride, false,
                [&](const TileSpan& span) { transform_outputs(span, ending, backward_); });
          }
        });
    return to;
  }

 private:
  /// With small weights, each thread takes a few tiles of its own through all three stages. Larger
  /// ones are read once for many tiles, with the positions shared out among the threads.
  std::pair<int64_t, int64_t> share_out(int64_t tiles) const {
    const int64_t threads = at::in_parallel_region() ? 1 : at::get_num_threads();
    const bool small = inputs_ * outputs_ <= int64_t{128} * 128;
    const int64_t workers = small && tiles >= threads * 16 ? threads : 1;
    constexpr int64_t kOwnTiles = 48;
    const int64_t most = small && workers == threads ? workers * kOwnTiles : Tiling::kSharedTiles;
    return {workers, (tiles + most - 1) / most};
  }

  /// Each position's matrix has room for `chunk` tiles, and holds `rows`.
  void multiply_positions(const Product* planned, float* spread, float* products, int64_t rows,
                          int64_t chunk) const {
    const int64_t output_stride = Tiling::matrix_stride(chunk, outputs_);
    auto* panels = static_cast<float*>(packed_.get_data_handle());
    if (planned) {
      dnnl::stream stream(cpu_engine());
      planned->primitive.execute(
          stream, planned->arguments(spread, panels, products,
                                     products + tiling_.positions() * output_stride));
      stream.wait();
      return;
    }
    parallel_for(tiling_.positions(), rows * inputs_ * outputs_ / 16,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     multiply({spread + i * Tiling::matrix_stride(chunk, inputs_),
                               panels + i * inputs_ * outputs_, products + i * output_stride, rows,
                               inputs_, outputs_});
                   }
                 });
  }

  dnnl::memory::data_type factors() const { return bf16_ ? kBFloat16 : kFloat32; }

  dnnl::matmul::primitive_desc plan(int64_t rows, Layout of_weights) const {
    return {cpu_engine(),
            tiling_.matrices(rows, inputs_, factors()),
            {{tiling_.positions(), inputs_, outputs_}, factors(), of_weights},
            tiling_.matrices(rows, outputs_, kFloat32),
            with_callers_scratch()};
  }

  const Product& product(int64_t rows) {
    const auto found = products_.find(rows);
    return found != products_.end()
               ? found->second
               : products_.emplace(rows, Product{plan(rows, layout_)}).first->second;
  }

  /// The layout that oneDNN would choose, by its name, so that the kernels can be given the same.
  Layout preferred_layout() const {
    const auto wanted = plan(64, Layout::any).weights_desc();
    for (const auto layout :
         {Layout::aCB16b64c, Layout::aCB16b48c, Layout::aCB16b32c, Layout::aCB16b16c,
          Layout::aCB16b64c2b, Layout::aCB16b48c2b, Layout::aCB16b32c2b, Layout::aCB16b16c2b}) {
      if (dnnl::memory::desc(wanted.get_dims(), factors(), layout) == wanted) return layout;
    }
    return Layout::abc;
  }

  /// The nine places are put in the products' layout first. The transform then only mixes planes.
  void pack(const at::Tensor& folded) {
    if (!packed_) {
      layout_ = own_gemm_ ? Layout::aCB16b16c : preferred_layout();
      packed_ = {{{tiling_.positions(), inputs_, outputs_}, factors(), layout_}, cpu_engine()};
    }
    const dnnl::memory::dims sizes{9, inputs_, outputs_};
    const int64_t inner = folded.size(1);
    const auto strides = backward_ ? dnnl::memory::dims{inner, 9 * inner, 1}
                                   : dnnl::memory::dims{inner, 1, 9 * inner};
    const dnnl::memory::desc by_place(sizes, kFloat32, layout_);
    const auto plane = static_cast<int64_t>(by_place.get_size() / 9 / sizeof(float));
    const auto kernels = workspace_.take({9, plane}, at::kFloat);
    repack(memory_at({sizes, kFloat32, strides}, folded.data_ptr()),
           memory_at(by_place, kernels.data_ptr()));
    parallel_for(plane / kWidestVector, tiling_.positions() * kWidestVector,
                 [&](int64_t begin, int64_t end) {
                   transform_kernels({tiling_.side, kernels.mutable_data_ptr<float>(),
                                      packed_.get_data_handle(), plane, begin * kWidestVector,
                                      end * kWidestVector, bf16_, backward_});
                 });
  }

  Tiling tiling_;
  int64_t inputs_;
  int64_t outputs_;
  bool backward_;
  bool bf16_;
  /// Whether to use Temper's own GEMM. With AVX2 it is as fast as the newest oneDNN's on wide
  /// layers too, and needs no new release of oneDNN.
  bool own_gemm_;
  Workspace& workspace_;
  std::mutex mutex_;
  Layout layout_ = Layout::abc;
  dnnl::memory packed_;
  bool current_ = false;
  /// Products, keyed by the number of tiles.
  std::map<int64_t, Product> products_;
};

/// The transforms magnify rounding about tenfold. In bf16 that would flip many ReLUs going forward,
/// so only the backward pass, which is linear, takes it.
class WinogradConvolution final : public Convolution {
 public:
  WinogradConvolution(const ConvolutionShape& shape, Workspace& workspace, bool bf16)
      : shape_(shape),
        workspace_(workspace),
        direct_(direct_convolution(shape, workspace, bf16)),
        unchanged_(std::max(shape.input[0], shape.output[0]), Activation::none, workspace,
                   workspace),
        forward_(shape, false, false, workspace),
        backward_(shape, true, bf16, workspace) {}

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    for_direct_ = {weight, scale};
    if (!weights_.take(weight, scale)) return;
    forward_.outdate();
    backward_.outdate();
  }

  at::Tensor forward(const at::Tensor& input) override {
    return pays(input) ? forward_.run(weights_, input, unchanged_, {}, {})
                       : direct().forward(input);
  }

  at::Tensor backward(const at::Tensor& gradient) override {
    return pays(gradient) ? backward_.run(weights_, gradient, unchanged_, {}, {})
                          : direct().backward(gradient);
  }

  at::Tensor forward_through(Pointwise& next, const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* local_grad) override {
    if (!pays(input)) return direct().forward_through(next, input, residual, local_grad);
    const auto& layer = static_cast<VectorPointwise&>(next);
    return forward_.run(
        weights_, input, layer, residual,
        layer.allocate(local_grad, input.numel() / shape_.input[0] * shape_.output[0]));
  }

  at::Tensor backward_through(Pointwise& previous, const at::Tensor& gradient,
                              const at::Tensor& local_grad, const at::Tensor& addend) override {
    if (!pays(gradient)) return direct().backward_through(previous, gradient, local_grad, addend);
    return backward_.run(weights_, gradient, static_cast<VectorPointwise&>(previous), addend,
                         local_grad);
  }

  bool computes_pixels() const override { return direct_->computes_pixels(); }
  void forward_at(Pixels pixels, const Pointwise* next, const SampleMaps& maps) override {
    direct().forward_at(pixels, next, maps);
  }

  at::Tensor weight_gradient(const at::Tensor& input, const at::Tensor& gradient) override {
    return winograd_weight_gradient(input, gradient, workspace_);
  }

 private:
  bool pays(const at::Tensor& maps) const { return winograd_pays(shape_, maps.size(0)); }

  Convolution& direct() {
    const std::scoped_lock lock(mutex_);
    if (for_direct_.first.defined()) direct_->load(for_direct_.first, for_direct_.second);
    for_direct_ = {};
    return *direct_;
  }

  ConvolutionShape shape_;
  Workspace& workspace_;
  std::unique_ptr<Convolution> direct_;
  /// The weight and scale that it has yet to load.
  std::pair<at::Tensor, at::Tensor> for_direct_;
  std::mutex mutex_;
  VectorPointwise unchanged_;
  Weights weights_;
  Direction forward_;
  Direction backward_;
};

}  // namespace

bool winograd_pays(const ConvolutionShape& shape, int64_t batch) {
  // With fewer, reading the transformed weights takes longer than the direct convolution.
  constexpr int64_t kFewestTiles = 8;
  const Pair ones{1, 1};
  return shape.kernel == Pair{3, 3} && shape.stride == ones && shape.dilation == ones &&
         shape.pad_before == ones && shape.pad_after == ones && shape.groups == 1 &&
         shape.input[0] % kWidestVector == 0 && shape.output[0] % kWidestVector == 0 &&
         std::min(shape.input[1], shape.input[2]) >= 2 &&
         Tiling{shape.input[1], shape.input[2]}.tiles(batch) >= kFewestTiles;
}

std::unique_ptr<Convolution> winograd_convolution(const ConvolutionShape& shape,
                                                  Workspace& workspace, bool bf16) {
  return std::make_unique<WinogradConvolution>(shape, workspace, bf16);
}

}  // namespace temper::kernels::cpu
