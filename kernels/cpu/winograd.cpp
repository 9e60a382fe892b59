#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/onednn.h>
#include <temper/kernels/cpu/vector_pointwise.h>
#include <temper/kernels/cpu/winograd_tiles.h>

#include <ATen/Parallel.h>

#include <map>

namespace temper::kernels::cpu {
namespace {

/// With fewer, reading the transformed weights takes longer than the direct convolution.
constexpr int64_t kFewestTiles = 16;

/// With more, a thread's transformed tiles leave its cache.
int64_t tiles_in_chunk(int64_t inputs, int64_t outputs) {
  return 18 * std::max<int64_t>(1, 128 / (inputs + outputs));
}

/// G ⊗ G, which takes a flattened 3×3 kernel to its (m + 2)² transformed values.
at::Tensor kernel_transform(int64_t side) {
  const auto g = side == 2 ? at::tensor({2., 0., 0., 1., 1., 1., 1., -1., 1., 0., 0., 2.}) / 2
                           : at::tensor({6., 0., 0., -4., -4., -4., -4., 4., -4., 1., 2., 4., 1.,
                                         -2., 4., 0., 0., 24.}) /
                                 24;
  return at::kron(g.view({-1, 3}), g.view({-1, 3})).to(at::kFloat);
}

class WinogradConvolution final : public Convolution {
 public:
  WinogradConvolution(const ConvolutionShape& shape, Workspace& workspace)
      : shape_(shape),
        side_(std::min(shape.input[1], shape.input[2]) >= 7 ? 4 : 2),
        positions_((side_ + 2) * (side_ + 2)),
        workspace_(workspace),
        direct_(direct_convolution(shape, workspace)),
        unchanged_(std::max(shape.input[0], shape.output[0]), Activation::none, workspace) {}

  void load(const at::Tensor& weight, const at::Tensor& scale) override {
    direct_->load(weight, scale);
    weight_ = weight;
    scale_ = scale;
    for (auto& direction : directions_) direction.current = false;
  }

  at::Tensor forward(const at::Tensor& input) override {
    return pays(input) ? run(false, input, unchanged_, {}, {}) : direct_->forward(input);
  }

  at::Tensor backward(const at::Tensor& gradient) override {
    return pays(gradient) ? run(true, gradient, unchanged_, {}, {}) : direct_->backward(gradient);
  }

  at::Tensor forward_through(Pointwise& next, const at::Tensor& input, const at::Tensor& residual,
                             at::Tensor* slope) override {
    if (!pays(input)) return direct_->forward_through(next, input, residual, slope);
    const auto& layer = static_cast<VectorPointwise&>(next);
    return run(false, input, layer, residual,
               layer.allocate(slope, input.numel() / shape_.input[0] * shape_.output[0]));
  }

  at::Tensor backward_through(Pointwise& previous, const at::Tensor& gradient,
                              const at::Tensor& slope, const at::Tensor& addend) override {
    if (!pays(gradient)) return direct_->backward_through(previous, gradient, slope, addend);
    return run(true, gradient, static_cast<VectorPointwise&>(previous), addend, slope);
  }

 private:
  struct Product {
    dnnl::matmul::primitive_desc plan;
    dnnl::matmul primitive{plan};
  };

  struct Direction {
    dnnl::memory weights;
    bool current = false;
    /// By the number of tiles.
    std::map<int64_t, Product> products;
  };

  int64_t tiles_in(const at::Tensor& maps) const {
    return maps.size(0) * ((maps.size(2) + side_ - 1) / side_) *
           ((maps.size(3) + side_ - 1) / side_);
  }
  bool pays(const at::Tensor& maps) const { return tiles_in(maps) >= kFewestTiles; }

  /// All of a direction's products take the layout of weights that oneDNN chose for the first.
  const Product& product(bool backward, int64_t tiles, int64_t inputs, int64_t outputs) {
    Direction& direction = directions_[backward ? 1 : 0];
    const auto plan = [&](int64_t rows, const dnnl::memory::desc& weights) {
      return dnnl::matmul::primitive_desc(
          cpu_engine(), {{positions_, rows, inputs}, kFloat32, Layout::abc}, weights,
          {{positions_, rows, outputs}, kFloat32, Layout::abc}, with_callers_scratch());
    };
    const dnnl::memory::dims sizes{positions_, inputs, outputs};
    if (!direction.weights)
      direction.weights = {
          plan(tiles_in_chunk(inputs, outputs), {sizes, kFloat32, Layout::any}).weights_desc(),
          cpu_engine()};
    if (!direction.current) {
      const auto folded = scale_.defined() ? weight_ * scale_.view({-1, 1, 1, 1}) : weight_;
      // The way back is a convolution with the kernel turned by half a turn, and the channels
      // swapped.
      const auto transform = backward ? kernel_transform(side_).flip(1) : kernel_transform(side_);
      auto transformed = workspace_.take({positions_, inputs * outputs}, at::kFloat);
      at::mm_out(transformed, transform, folded.permute({2, 3, 0, 1}).reshape({9, -1}));
      repack(memory_at({sizes, kFloat32, backward ? Layout::abc : Layout::acb},
                       transformed.data_ptr()),
             direction.weights);
      direction.current = true;
    }
    auto found = direction.products.find(tiles);
    if (found != direction.products.end()) return found->second;
    return direction.products.emplace(tiles, Product{plan(tiles, direction.weights.get_desc())})
        .first->second;
  }

  at::Tensor run(bool backward, const at::Tensor& from, const VectorPointwise& layer,
                 const at::Tensor& added, const at::Tensor& slope) {
    const int64_t inputs = from.size(1);
    const int64_t outputs = backward ? shape_.input[0] : shape_.output[0];
    auto to = workspace_.take({from.size(0), outputs, from.size(2), from.size(3)}, at::kFloat);
    const auto ending = layer.span(to, added, slope);

    // Each thread takes chunks of its own if there are enough, and otherwise all share one.
    const int64_t tiles = tiles_in(from);
    const int64_t threads = at::get_num_threads();
    const int64_t ideal = tiles_in_chunk(inputs, outputs);
    const int64_t workers = tiles >= threads * ideal ? threads : 1;
    const int64_t rounds =
        workers == threads ? (tiles + workers * ideal - 1) / (workers * ideal) : 1;
    const int64_t chunk = (tiles + workers * rounds - 1) / (workers * rounds);
    const Product& multiply = product(backward, chunk, inputs, outputs);
    const auto& plan = multiply.plan;
    const auto scratch_floats =
        static_cast<int64_t>(plan.scratchpad_desc().get_size() / 64 + 1) * 16;
    const auto buffers = workspace_.take(
        {workers, positions_ * chunk * (inputs + outputs) + scratch_floats}, at::kFloat);

    parallel_for(
        workers, tiles * positions_ * inputs, [&](int64_t first_worker, int64_t end_worker) {
          float* spread = buffers.mutable_data_ptr<float>() + first_worker * buffers.size(1);
          float* products = spread + positions_ * chunk * inputs;
          dnnl::stream stream(cpu_engine());
          const std::unordered_map<int, dnnl::memory> arguments{
              {DNNL_ARG_SRC, memory_at(plan.src_desc(), spread)},
              {DNNL_ARG_WEIGHTS, directions_[backward ? 1 : 0].weights},
              {DNNL_ARG_DST, memory_at(plan.dst_desc(), products)},
              {DNNL_ARG_SCRATCHPAD,
               memory_at(plan.scratchpad_desc(), products + positions_ * chunk * outputs)}};
          for (int64_t first = first_worker * rounds * chunk;
               first < std::min(tiles, end_worker * rounds * chunk); first += chunk) {
            // A last chunk that is short overlaps the one before, and only its new tiles are
            // written.
            const int64_t start = std::min(first, tiles - chunk);
            const auto over_tiles = [&](int64_t lowest, float* matrices, int64_t channels,
                                        const auto& transform) {
              parallel_for(
                  start + chunk - lowest, positions_ * channels, [&](int64_t begin, int64_t end) {
                    transform(TileSpan{side_, from.size(2), from.size(3), channels, lowest + begin,
                                       lowest + end, matrices + (lowest - start + begin) * channels,
                                       chunk * channels});
                  });
            };
            over_tiles(start, spread, inputs, [&](const TileSpan& span) {
              transform_inputs(span, from.const_data_ptr<float>());
            });
            multiply.primitive.execute(stream, arguments);
            stream.wait();
            over_tiles(first, products, outputs,
                       [&](const TileSpan& span) { transform_outputs(span, ending, backward); });
          }
        });
    return to;
  }

  ConvolutionShape shape_;
  int64_t side_;
  int64_t positions_;
  Workspace& workspace_;
  std::unique_ptr<Convolution> direct_;
  VectorPointwise unchanged_;
  at::Tensor weight_;
  at::Tensor scale_;
  std::array<Direction, 2> directions_;
};

}  // namespace

std::unique_ptr<Convolution> fastest_convolution(const ConvolutionShape& shape,
                                                 Workspace& workspace) {
  const Pair ones{1, 1};
  const bool fits = shape.kernel == Pair{3, 3} && shape.stride == ones && shape.dilation == ones &&
                    shape.pad_before == ones && shape.pad_after == ones && shape.groups == 1 &&
                    shape.input[0] % kWidestVector == 0 && shape.output[0] % kWidestVector == 0 &&
                    std::min(shape.input[1], shape.input[2]) >= 2;
  if (!fits) return direct_convolution(shape, workspace);
  return std::make_unique<WinogradConvolution>(shape, workspace);
}

}  // namespace temper::kernels::cpu
